package rig

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"
	"time"
)

// logDirVariable names the log folder, and marks the copy of the program that runs inside.
const logDirVariable = "RIG_INNER_LOG_DIR"

// Main runs this program again in private network, mount and PID namespaces, starts a rig there,
// and exits with what run returns. The logs are kept unless that is zero and KEEP_LOGS is unset.
func Main(options Options, run func(*Rig) int) {
	exit(enter(options, run, func(logRoot string) (int, error) { return supervise(logRoot, os.Stdout) }))
}

func exit(code int, err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "rig:", err)
		code = 1
	}
	os.Exit(code)
}

// enter calls inside in the copy of the program that has a rig, and outside in the one that starts it.
func enter(options Options, inside func(*Rig) int, outside func(logRoot string) (int, error)) (int, error) {
	root, err := findRoot()
	if err != nil {
		return 0, err
	}
	r := &Rig{
		Root:     root,
		Knative:  cmp.Or(os.Getenv("KNATIVE"), "1.21"),
		options:  options,
		logDir:   os.Getenv(logDirVariable),
		programs: map[Program]*process{},
	}
	if r.logDir == "" {
		if _, err := os.Stat(r.knativePath("built")); err != nil {
			return 0, fmt.Errorf("the rig is not built: run make rig KNATIVE=%s", r.Knative)
		}
		return outside(filepath.Join(root, ".cache", "logs"))
	}
	if os.Getpid() != 1 {
		return 0, fmt.Errorf("%s is set outside the rig's namespaces: unset it", logDirVariable)
	}
	if err := r.mountPrivateFolders(); err != nil {
		return 0, fmt.Errorf("%w\n%s", err, namespaceAdvice)
	}
	if err := r.start(); err != nil {
		return 0, err
	}
	return inside(r), nil
}

const namespaceAdvice = "The rig needs root or unprivileged user namespaces. On Ubuntu 24.04 and later, run:\n" +
	"  sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0\nA container must be privileged."

// supervise runs the inner copy as process 1 of its namespace. However that ends, the kernel then
// kills every process that it started.
func supervise(logRoot string, stdout io.Writer, env ...string) (int, error) {
	if err := os.MkdirAll(logRoot, 0o750); err != nil {
		return 0, err
	}
	logDir, err := os.MkdirTemp(logRoot, time.Now().Format("20060102-150405-"))
	if err != nil {
		return 0, err
	}
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	inner := exec.Command(self, os.Args[1:]...)
	inner.Stdout, inner.Stderr = stdout, os.Stderr
	inner.Env = slices.Concat(os.Environ(), env, []string{logDirVariable + "=" + logDir})
	inner.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS | syscall.CLONE_NEWPID,
		Pdeathsig:  syscall.SIGKILL,
	}
	if os.Geteuid() != 0 {
		inner.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
		inner.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		inner.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}

	// Pdeathsig fires when the thread that forked ends, so that thread must last.
	runtime.LockOSThread()
	if err := inner.Start(); err != nil {
		return 0, fmt.Errorf("create namespaces: %w\n%s", err, namespaceAdvice)
	}
	go killWhenAbandoned(inner.Process)

	if err := inner.Wait(); err != nil || os.Getenv("KEEP_LOGS") != "" {
		fmt.Fprintln(os.Stderr, "The rig's logs are in", logDir)
		if err != nil {
			return max(inner.ProcessState.ExitCode(), 1), nil
		}
		return 0, nil
	}
	return 0, os.RemoveAll(logDir)
}

// killWhenAbandoned ends the rig on a signal, or when go test or go run was killed above it.
func killWhenAbandoned(inner *os.Process) {
	defer inner.Kill() //nolint:errcheck // It may have ended already.
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	for parent := os.Getppid(); os.Getppid() == parent; {
		select {
		case <-signals:
			return
		case <-time.After(250 * time.Millisecond):
		}
	}
}

// mountPrivateFolders keeps etcd's data and the keys in memory, where they end with the rig.
func (r *Rig) mountPrivateFolders() error {
	r.stateDir = filepath.Join(r.logDir, "state")
	if err := os.Mkdir(r.stateDir, 0o700); err != nil {
		return err
	}
	if err := syscall.Mount("", "/", "", syscall.MS_REC|syscall.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("make mounts private: %w", err)
	}
	if err := syscall.Mount("proc", "/proc", "proc", syscall.MS_NOSUID|syscall.MS_NODEV|syscall.MS_NOEXEC, ""); err != nil {
		return fmt.Errorf("mount /proc: %w", err)
	}
	if err := syscall.Mount("tmpfs", r.stateDir, "tmpfs", 0, "mode=0700"); err != nil {
		return fmt.Errorf("mount %s: %w", r.stateDir, err)
	}
	return nil
}

func findRoot() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for ; dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "hack", "build-rig.sh")); err == nil {
			return dir, nil
		}
	}
	return "", errors.New("run this inside a checkout of Revision Guard")
}
