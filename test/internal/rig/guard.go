package rig

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

const guardReplicas = 2

// replica runs the guard as its Deployment says, with the proxy as its API server.
type replica struct {
	*process
	binary string
	// namespace has the Deployment.
	namespace string
	// pod is what the latest run stands for.
	pod    atomic.Pointer[corev1.Pod]
	frozen atomic.Bool
	// logChecked is how much of the log takeCrashReport has read.
	logChecked int
}

// installGuard applies config/. The Deployment's own pods find no node, and stay Pending.
func (r *Rig) installGuard(ctx context.Context) error {
	if _, err := r.kubectl(ctx, nil, "apply", "-f", "config"); err != nil {
		return err
	}
	var err error
	if r.proxy, err = r.newProxy(); err != nil {
		return err
	}
	for i := range guardReplicas {
		h, err := r.network.addHost()
		if err != nil {
			return err
		}
		address, err := r.proxy.listen(i, r.statePath(certFile), r.statePath(keyFile))
		if err != nil {
			return err
		}
		name := fmt.Sprintf("%s-%d", guard.Component, i)
		g := &replica{binary: r.Tool(guard.Component), namespace: SystemNamespace}
		g.process = &process{
			name:     name,
			logPath:  filepath.Join(r.logDir, name+".log"),
			host:     h,
			readyURL: "http://" + h.ip + ":8080/readiness",
			command: func(podName string) (*exec.Cmd, error) {
				deployment, err := r.Kube.AppsV1().Deployments(g.namespace).Get(ctx, guard.Component, metav1.GetOptions{})
				if err != nil {
					return nil, err
				}
				pod := corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: g.namespace, Name: podName, Labels: deployment.Spec.Template.Labels}, Spec: deployment.Spec.Template.Spec}
				pod.Status.PodIP = h.ip
				g.pod.Store(&pod)
				g.frozen.Store(false)
				return r.podCommand(ctx, g.binary, &pod, address)
			},
		}
		r.guards = append(r.guards, g)
	}
	return nil
}

func (g *replica) wholeLog() (string, error) {
	text, err := os.ReadFile(g.logPath)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return string(text), err
}

var crashReport = regexp.MustCompile(`(?ms)^(panic|fatal error): .*`)

// takeCrashReport returns a Go crash that was logged since the last call, which a restart would hide.
func (g *replica) takeCrashReport() string {
	text, err := g.wholeLog()
	if err != nil {
		return err.Error()
	}
	unread := text[g.logChecked:]
	g.logChecked = len(text)
	return crashReport.FindString(unread)
}

// Guard is one replica of the guard.
type Guard struct {
	s       *Scenario
	replica *replica
}

// Guard returns replica 0 or 1.
func (s *SerialScenario) Guard(replica int) *Guard {
	return &Guard{s.Scenario, s.guards[replica]}
}

// UseBinary makes later starts run another build.
func (g *Guard) UseBinary(path string) {
	g.replica.binary = path
}

// UseNamespace makes later starts run the Deployment of another namespace, until it is called again.
func (g *Guard) UseNamespace(namespace string) {
	g.replica.namespace = namespace
}

// Launch starts the replica unless it runs, and does not wait for it.
func (g *Guard) Launch() {
	g.s.t.Helper()
	g.s.Must(g.replica.start())
}

// Start is Launch, and waits for the readiness probe. The replica may not lead yet.
func (g *Guard) Start() {
	g.s.t.Helper()
	g.s.Must(startAll(g.s.ctx, g.replica.process))
}

// Stop sends SIGTERM, and waits for the end.
func (g *Guard) Stop() {
	g.s.t.Helper()
	g.s.Must(g.replica.stop(syscall.SIGTERM))
}

// Kill sends SIGKILL, and waits for the end. An interceptor may call it.
func (g *Guard) Kill() {
	if err := g.replica.stop(syscall.SIGKILL); err != nil {
		g.s.t.Errorf("%v", err)
	}
}

// Freeze sends SIGSTOP, until Thaw or the end of the test. The replica leaves the webhook's Service,
// but the API server's open connections to it stay.
func (g *Guard) Freeze() {
	g.s.t.Helper()
	g.s.t.Cleanup(g.Thaw)
	g.replica.frozen.Store(true)
	g.s.Must(g.replica.latest().cmd.Process.Signal(syscall.SIGSTOP))
}

// Thaw lets a frozen replica go on.
func (g *Guard) Thaw() {
	_ = g.replica.latest().cmd.Process.Signal(syscall.SIGCONT) // It fails only for a process that has ended.
	g.replica.frozen.Store(false)
}

// Restart stops the replica if it runs, starts it, and waits until it leads. It does not wait out
// the lease of a killed run, so a test of failover uses Start and WaitLeader.
func (g *Guard) Restart() {
	g.s.t.Helper()
	g.Stop()
	g.s.Must(g.s.freeLeases(g.s.ctx, g.replica.process))
	g.Start()
	g.WaitLeader()
}

// Running reports whether the process is alive.
func (g *Guard) Running() bool {
	return g.replica.latest().alive()
}

// PID is that of the latest run, as /proc shows it inside the rig.
func (g *Guard) PID() int {
	return g.replica.latest().cmd.Process.Pid
}

// ExitCode waits for the latest run to end. It is -1 after a fatal signal.
func (g *Guard) ExitCode() int {
	g.s.t.Helper()
	g.s.Eventually(g.replica.name+" exits", func() bool { return !g.Running() })
	return g.replica.latest().cmd.ProcessState.ExitCode()
}

// Log returns what the latest run has logged.
func (g *Guard) Log() string {
	return g.replica.log()
}

// IsLeader reports whether a lease names the running process.
func (g *Guard) IsLeader() bool {
	g.s.t.Helper()
	leases := read(g.s, func() (*coordinationv1.LeaseList, error) {
		return g.s.Kube.CoordinationV1().Leases(g.replica.namespace).List(g.s.ctx, metav1.ListOptions{})
	})
	current := g.replica.latest()
	return current.alive() && slices.ContainsFunc(leases.Items, func(lease coordinationv1.Lease) bool {
		return lease.Spec.HolderIdentity != nil && strings.HasPrefix(*lease.Spec.HolderIdentity, current.podName+"_")
	})
}

// WaitLeader waits until IsLeader.
func (g *Guard) WaitLeader() {
	g.s.t.Helper()
	g.s.Eventually(g.replica.name+" leads", g.IsLeader)
}

// Probe gets a path from one of the replica's ports. The status is 0 if nothing answers.
func (g *Guard) Probe(port int, path string) (status int, body string) {
	status, body, err := probe(g.s.ctx, fmt.Sprintf("http://%s:%d%s", g.replica.host.ip, port, path))
	if err != nil {
		return 0, err.Error()
	}
	return status, body
}

// Metrics returns the replica's metrics, in Prometheus' text format.
func (g *Guard) Metrics() string {
	g.s.t.Helper()
	status, body := g.Probe(9090, "/metrics")
	if status != http.StatusOK {
		g.s.t.Fatalf("The metrics of %s answer %d: %s", g.replica.name, status, body)
	}
	return body
}

// GuardMetricsAddress is where a program in the rig can scrape replica 0.
func (r *Rig) GuardMetricsAddress() string {
	return r.guards[0].host.ip + ":9090"
}
