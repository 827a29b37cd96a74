package rig

import (
	"cmp"
	"context"
	"fmt"
	"os"
)

// Program is a part of the cluster that a serial test can stop and start.
type Program string

// The programs of Kubernetes and Knative.
const (
	APIServer         Program = "kube-apiserver"
	ControllerManager Program = "kube-controller-manager"
	Scheduler         Program = "kube-scheduler"
	Webhook           Program = "webhook"
	Controller        Program = "controller"
	Autoscaler        Program = "autoscaler"
	AutoscalerHPA     Program = "autoscaler-hpa"
	Activator         Program = "activator"
)

// apiClients are all programs but the API server.
var apiClients = append([]Program{Scheduler, ControllerManager}, KnativePrograms...)

func (r *Rig) addKubernetesProgram(name Program, readyURL string, args ...string) *process {
	args = append(args, "--tls-cert-file="+r.statePath(certFile), "--tls-private-key-file="+r.statePath(keyFile))
	r.programs[name] = r.newProcess(string(name), readyURL, r.Tool(string(name)), args...)
	return r.programs[name]
}

const etcdURL = "http://127.0.0.1:2379"

func (r *Rig) startAPIServer(ctx context.Context) error {
	etcd := r.newProcess("etcd", etcdURL+"/health", r.Tool("etcd"),
		"--data-dir="+r.statePath("etcd"),
		"--listen-client-urls="+etcdURL,
		"--advertise-client-urls="+etcdURL,
		"--heartbeat-interval=20", "--election-timeout=100",
	)
	if err := startAll(ctx, etcd); err != nil {
		return err
	}
	return startAll(ctx, r.addKubernetesProgram(APIServer, "https://"+apiServerAddress+"/readyz",
		"--etcd-servers="+etcdURL,
		"--advertise-address="+gatewayIP,
		"--service-cluster-ip-range=10.96.0.0/16",
		"--authorization-mode=RBAC",
		"--token-auth-file="+r.statePath(tokenFile),
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file="+r.statePath(signingKeyFile),
		"--service-account-signing-key-file="+r.statePath(signingKeyFile),
		// PodNodeSelector ties a namespace to its nodes. PodSecurity is on by default.
		"--enable-admission-plugins=PodNodeSelector",
		"--disable-admission-plugins=TaintNodesByCondition",
	))
}

// NodeAffinity filters first, so that no test's cordon shows in another test's "Unschedulable" tally.
const schedulerConfig = `apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection: {kubeconfig: %q, qps: %d, burst: %d}
leaderElection: {leaderElect: false}
profiles:
  - plugins:
      filter:
        enabled: [{name: NodeAffinity}]
`

// startControllers must follow the CRDs, which the garbage collector looks for only twice a minute.
func (r *Rig) startControllers(context.Context) error {
	const defaultSchedulerQPS = 50
	qps := cmp.Or(r.options.ControlPlaneQPS, defaultSchedulerQPS)
	configPath := r.statePath("scheduler.yaml")
	if err := os.WriteFile(configPath, fmt.Appendf(nil, schedulerConfig, r.Kubeconfig, qps, 2*qps), 0o600); err != nil {
		return err
	}
	if err := r.addKubernetesProgram(Scheduler, "https://127.0.0.1:10259/healthz", "--config="+configPath).start(); err != nil {
		return err
	}

	args := []string{
		"--kubeconfig=" + r.Kubeconfig,
		"--leader-elect=false",
		// Simulated nodes send no heartbeats.
		"--controllers=*,-node-lifecycle-controller",
		"--root-ca-file=" + r.statePath(certFile),
	}
	if r.options.ControlPlaneQPS != 0 {
		args = append(args, fmt.Sprint("--kube-api-qps=", qps), fmt.Sprint("--kube-api-burst=", 2*qps))
	}
	if r.options.HPAPeriod != 0 {
		args = append(args, fmt.Sprint("--horizontal-pod-autoscaler-sync-period=", r.options.HPAPeriod))
	}
	return r.addKubernetesProgram(ControllerManager, "https://127.0.0.1:10257/healthz", args...).start()
}
