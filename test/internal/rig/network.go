package rig

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// gatewayIP is the bridge's address in the rig's own namespace, where the tests, the control
	// plane and the simulated pods live.
	gatewayIP = "10.250.0.1"
	podRange  = "10.244.0.0/16"
)

// network is a bridge with no way out.
type network struct {
	own   *os.File
	hosts int
}

// host is a network namespace on the bridge. Knative's programs need one each: their ports are fixed.
type host struct {
	ip        string
	namespace *os.File
}

func (r *Rig) startNetwork(context.Context) error {
	own, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return err
	}
	r.network = &network{own: own}
	return runIP(
		"link set lo up",
		"link add name bridge0 address 02:00:00:00:00:01 type bridge",
		"address add "+gatewayIP+"/24 dev bridge0",
		"link set bridge0 up",
		"route add local "+podRange+" dev lo",
	)
}

func (n *network) addHost() (*host, error) {
	n.hosts++
	h := &host{ip: fmt.Sprintf("10.250.0.%d", 10+n.hosts)}
	port := fmt.Sprintf("port%d", n.hosts)
	err := onSpareThread(func() (err error) {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return err
		}
		if h.namespace, err = os.Open("/proc/thread-self/ns/net"); err != nil {
			return err
		}
		return runIP(
			"link set lo up",
			fmt.Sprintf("link add name eth0 type veth peer name %s netns /proc/1/fd/%d", port, n.own.Fd()),
			"address add "+h.ip+"/24 dev eth0",
			"link set eth0 up",
			"route add default via "+gatewayIP,
		)
	})
	if err != nil {
		return nil, err
	}
	return h, runIP("link set " + port + " master bridge0 up")
}

// start starts cmd on the host. Leases name their holder by its hostname.
func (h *host) start(cmd *exec.Cmd, hostname string) error {
	return onSpareThread(func() error {
		if err := unix.Unshare(unix.CLONE_NEWUTS); err != nil {
			return err
		}
		if err := errors.Join(unix.Sethostname([]byte(hostname)), unix.Setns(int(h.namespace.Fd()), unix.CLONE_NEWNET)); err != nil {
			return err
		}
		return cmd.Start()
	})
}

// onSpareThread runs f on a thread that is never used again, so f may change its namespaces.
func onSpareThread(f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		done <- f()
	}()
	return <-done
}

func runIP(commands ...string) error {
	for _, name := range []string{"ip", "/usr/sbin/ip", "/sbin/ip"} {
		path, err := exec.LookPath(name)
		if err != nil {
			continue
		}
		cmd := exec.Command(path, "-batch", "-")
		cmd.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("ip %q: %w: %s", commands, err, out)
		}
		return nil
	}
	return errors.New("ip is missing: install iproute2")
}

// serve answers HTTP at an address for as long as the rig lives.
func (r *Rig) serve(address string, handler http.Handler) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute, ErrorLog: r.log}
	go func() { r.log.Print(server.Serve(listener)) }()
	return nil
}
