package rig

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"
)

// process is a program that can be started again and again, with one log for all its runs.
type process struct {
	name    string
	logPath string
	// host is nil for a program in the rig's own network namespace.
	host *host
	// command builds one run, whose hostname is podName.
	command func(podName string) (*exec.Cmd, error)
	// readyURL answers 200 once the program is ready.
	readyURL string

	mu      sync.Mutex
	runs    int
	current *run
}

type run struct {
	cmd       *exec.Cmd
	podName   string
	logOffset int64
	ended     chan struct{}
}

func (r *Rig) newProcess(name, readyURL, path string, args ...string) *process {
	return &process{
		name:     name,
		logPath:  filepath.Join(r.logDir, name+".log"),
		readyURL: readyURL,
		command: func(string) (*exec.Cmd, error) {
			cmd := exec.Command(path, args...)
			// The rig is short of processors and not of memory.
			cmd.Env = append(os.Environ(), "GOGC=400", "GOMEMLIMIT=4GiB")
			return cmd, nil
		},
	}
}

// start does nothing to a running process.
func (p *process) start() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.current.alive() {
		return nil
	}
	p.runs++
	next := &run{podName: fmt.Sprintf("%s-run%d", p.name, p.runs), ended: make(chan struct{})}
	logFile, err := os.OpenFile(p.logPath, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer logFile.Close()
	if next.logOffset, err = logFile.Seek(0, io.SeekEnd); err != nil {
		return err
	}
	if next.cmd, err = p.command(next.podName); err != nil {
		return err
	}
	next.cmd.Stdout, next.cmd.Stderr = logFile, logFile
	if p.host != nil {
		err = p.host.start(next.cmd, next.podName)
	} else {
		err = next.cmd.Start()
	}
	if err != nil {
		return fmt.Errorf("start %s (make rig builds it): %w", p.name, err)
	}
	p.current = next
	go func() {
		_ = next.cmd.Wait() // The outcome is in ProcessState.
		close(next.ended)
	}()
	return nil
}

func (p *process) latest() *run {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.current
}

func (r *run) alive() bool {
	if r == nil {
		return false
	}
	select {
	case <-r.ended:
		return false
	default:
		return true
	}
}

// stop sends a signal and waits for the end.
func (p *process) stop(signal syscall.Signal) error {
	current := p.latest()
	if !current.alive() {
		return nil
	}
	_ = current.cmd.Process.Signal(signal) // It fails only for a process that has ended.
	select {
	case <-current.ended:
		return nil
	case <-time.After(Patience):
		return fmt.Errorf("%s still runs %v after the signal %q", p.name, Patience, signal)
	}
}

// probeClient, like a kubelet's probe, does not verify certificates.
var probeClient = &http.Client{
	Timeout: 5 * time.Second,
	Transport: &http.Transport{
		DisableKeepAlives: true,
		TLSClientConfig:   &tls.Config{InsecureSkipVerify: true},
	},
}

func probe(ctx context.Context, url string) (status int, body string, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return 0, "", err
	}
	request.Header.Set("User-Agent", "kube-probe/1.34")
	response, err := probeClient.Do(request)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return response.StatusCode, string(text), err
}

func (p *process) waitReady(ctx context.Context) error {
	var status int
	var err error
	poll(2*Patience, func() bool {
		status, _, err = probe(ctx, p.readyURL)
		return status == http.StatusOK || !p.latest().alive()
	})
	if status != http.StatusOK {
		return fmt.Errorf("%s is not ready (status %d, error %w). Its log ends:\n%s", p.name, status, err, lastLines(p.log(), 10))
	}
	return nil
}

// log returns what the latest run wrote.
func (p *process) log() string {
	current := p.latest()
	if current == nil {
		return ""
	}
	text, err := os.ReadFile(p.logPath)
	if err != nil {
		return err.Error()
	}
	return string(text[current.logOffset:])
}

func startAll(ctx context.Context, processes ...*process) error {
	for _, p := range processes {
		if err := p.start(); err != nil {
			return err
		}
	}
	for _, p := range processes {
		if err := p.waitReady(ctx); err != nil {
			return err
		}
	}
	return nil
}

func lastLines(text string, n int) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	return strings.Join(lines[max(0, len(lines)-n):], "\n")
}
