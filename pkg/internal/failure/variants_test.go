package failure

import (
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

func first(options ...option) Failure { return Inspect(pod(options...)).Failures[0] }

func crashOf(name string, code int32, output string) Failure {
	return first(container(name, 2, backOff(), saying(output, exited("Error", code, 20))))
}

func oomOf(name string, options ...option) Failure {
	return first(append(options, container(name, 2, backOff(), exited("OOMKilled", 137, 20)))...)
}

func waitOf(name, reason, message string) Failure {
	return first(container(name, 0, waiting(reason, message), none))
}

func startOf(message string) Failure {
	return first(container(app, 0, startError("failed to create containerd task: failed to create shim task: OCI runtime create failed: "+
		"runc create failed: unable to start container process: "+message+": unknown"), none))
}

func pullOf(message string) Failure {
	return waitOf(app, "ErrImagePull", `failed to pull and unpack image "example.com/shop:v2": failed to resolve reference "example.com/shop:v2": `+message)
}

func tallyOf(reasons string) Failure {
	return first(unplaced("Unschedulable", "0/9 nodes are available: "+reasons+". preemption: 0/9 nodes are available: 9 Preemption is not helpful for scheduling."))
}

func refusalOf(message string) Failure {
	return Refusal("shop", `pods "shop-6d5f-abcde" is forbidden: `+message, at(1))
}

func stuckOn(events ...corev1.Event) Failure {
	judged := Inspect(pod(phase(corev1.PodPending), container(app, 0, waiting("ContainerCreating", ""), none)))
	f, _ := judged.Stuck(events)
	return f
}

func mountOf(message string) Failure {
	return stuckOn(event("FailedMount", `MountVolume.SetUp failed for volume "data" : `+message, "", 2, 60))
}

func sandboxOf(message string) Failure {
	return stuckOn(event("FailedCreatePodSandBox", "Failed to create pod sandbox: rpc error: code = Unknown desc = "+message, "", 2, 60))
}

func killOf(name, probe string) Failure {
	return Refine(crashOf(name, 137, ""), []corev1.Event{event("Killing", "Container "+name+" failed "+probe+" probe, will be restarted", name, 19)})
}

func unreadyOf(name string) Failure {
	judged := Inspect(pod(unready(1), container(name, 0, running(3), none)))
	f, _ := judged.NeverReady(0)
	return f
}

func told(f Failure) []guard.Tally {
	return []guard.Tally{f.Tally()}
}

type variantCase struct {
	// want is the cause, the variant and the blame.
	want string
	got  Failure
	// words is a pattern for what the user reads.
	words string
}

func variantCases() []variantCase {
	const (
		allocate = "Pod was rejected: Allocate failed due to "
		network  = `failed to setup network for sandbox "4f1c0a9be2d34f1c0a9be2d34f1c0a9be2d34f1c": `
		noRunc   = `unable to retrieve OCI runtime error (open /run/log.json: no such file or directory): exec: "runc": executable file not found in $PATH`
		noSysctl = "error during container init: open /proc/sys/net/core/rmem_max: no such file or directory"
		noInit   = "can't get final child's PID from pipe: EOF"
		master   = "1 node(s) had untolerated taint {node-role.kubernetes.io/control-plane: }"
	)
	autopilot := func(p *corev1.Pod) { p.Annotations = map[string]string{"autopilot.gke.io/warden-version": "3"} }
	kserve := func(p *corev1.Pod) { p.Labels["serving.kserve.io/inferenceservice"] = "model" }
	unlimited := func(p *corev1.Pod) { p.Spec.Containers[0].Resources.Limits = nil }
	// The probe allows 150 s.
	startup := func(ran int, code int32, options ...option) Failure {
		exit := exited("Error", code, ran)
		exit.Terminated.StartedAt = stamp(0)
		return first(append(options, container(app, 2, backOff(), exit), func(p *corev1.Pod) {
			p.Spec.Containers[0].StartupProbe = &corev1.Probe{FailureThreshold: 30, PeriodSeconds: 5}
		})...)
	}
	unusable := strings.Repeat(`provider "anyuid": Forbidden: not usable by user or serviceaccount, `, 6)
	rejected := first(failed("NodeAffinity", "Pod Predicate NodeAffinity failed"))
	return []variantCase{
		{"EphemeralStorageExceeded Autopilot workload", first(failed("Evicted", overLimit), autopilot), "Autopilot.*requests.ephemeral-storage.*above 2Mi"},
		{"EphemeralStorageExceeded  workload", first(failed("Evicted", `Usage of EmptyDir volume "a" exceeds the limit "1Gi". `), autopilot), "sizeLimit"},
		{"EphemeralStorageExceeded  workload", first(failed("Evicted", `Container storage-initializer exceeded its local ephemeral storage limit "1Gi". `)), "ClusterStorageContainer.*redeploy$"},

		{"NodeAdmissionFailed PartOfACore workload", first(failed("SMTAlignmentError", "Pod was rejected: SMT Alignment Error: requested 3 cpus not multiple cpus per core = 2")), "multiple"},
		{"NodeAdmissionFailed SharedDevice workload", first(failed("UnexpectedAdmissionError", allocate+"rpc error: code = Unknown desc = request for 'nvidia.com/gpu: 2' too large: maximum request size for shared resources is 1, which is unexpected")), `is 1\).*limit to 1`},
		{"NodeAdmissionFailed Topology node", first(failed("TopologyAffinityError", "Pod was rejected: Resources cannot be allocated with Topology locality")), "NUMA"},
		{"NodeAdmissionFailed DevicesUnhealthy node", first(failed("UnexpectedAdmissionError", allocate+"no healthy devices present; cannot allocate unhealthy devices nvidia.com/gpu")), "nvidia.com/gpu.*device plugin"},
		{"NodeAdmissionFailed LabelsDiffer node", first(failed("NodeAffinity", "Pod was rejected: Predicate NodeAffinity failed")), "labels"},
		{"NodeAdmissionFailed VolumeLimit node", first(failed("VolumeAttachmentLimitExceeded", "")), "CSI"},
		{"NodeAdmissionFailed ShuttingDown node", first(failed("NodeShutdown", "Pod was rejected as the node is shutting down.")), "shutdown"},
		{"Disrupted NodeRestarted none", first(failed("NodeAffinity", ""), container(app, 1, lost(), lost())), "with NodeAffinity.*spot"},
		{"Disrupted NodeRestarted none", Refine(rejected, []corev1.Event{event("NodeAffinity", "Predicate NodeAffinity failed", "", 7200)}), "spot"},
		{"Disrupted NodeRestarted none", Refine(rejected, []corev1.Event{event("Unhealthy", "", app, 60)}), "spot"},
		{"NodeAdmissionFailed LabelsDiffer node", Refine(rejected, []corev1.Event{event("NodeAffinity", "", "", 1, 7200), event("TaintManagerEviction", "", "", 7200)}), "labels"},

		{"OOMKilled StorageInitializer cluster", oomOf("storage-initializer"), "ClusterStorageContainer"},
		{"OOMKilled StorageInitializer cluster", oomOf("modelcar"), "KServe adds.*memoryModelcar"},
		{"OOMKilled KServeSidecar cluster", oomOf("agent", kserve), "inferenceservice-config"},
		{"OOMKilled  workload", oomOf("agent"), "Raise resources.limits.memory"},
		{"OOMKilled Injected workload", oomOf("istio-proxy"), "istio-proxy.*sidecar.istio.io/proxyMemoryLimit"},
		{"OOMKilled Injected workload", oomOf("opentelemetry-auto-instrumentation-python"), "Instrumentation resource"},
		{"OOMKilled NoLimit workload", oomOf(app, unlimited), "node-7 that ran out.*requests.memory"},

		{"CrashLoop MeshCNI node", crashOf("istio-validation", 126, ""), "CNI plugin on node-7"},
		{"CrashLoop MeshInit cluster", crashOf("istio-init", 255, ""), "istio-sidecar-injector.*NET_ADMIN.*-c istio-init"},
		{"CrashLoop DiskFull unknown", crashOf(app, 1, "reloading with fsnotify\nwrite /data/db: no space left on device"), "volume"},
		{"CrashLoop Killed unknown", crashOf(app, 137, ""), "SIGKILL.*resources.limits.memory"},
		{"CrashLoop Killed unknown", crashOf("storage-initializer", 137, ""), "ClusterStorageContainer"},
		{"CrashLoop StartupOverdue unknown", startup(147, 1), "failureThreshold"},
		{"CrashLoop StartupOverdue unknown", startup(450, 137), "failureThreshold"},
		{"CrashLoop  unknown", startup(450, 1), "does not say why"},
		{"CrashLoop Killed unknown", startup(60, 137), "SIGKILL"},
		{"CrashLoop Killed unknown", startup(150, 137, unready(150)), "SIGKILL"},
		{"CrashLoop Terminated unknown", crashOf(app, 143, ""), "SIGTERM.*probe"},
		{"CrashLoop ModelDownload unknown", crashOf("storage-initializer", 1, "NoCredentialsError"), "storageUri"},
		{"CrashLoop SharedMemoryFull unknown", crashOf(app, 1, "write /dev/shm/ring-3: No space left on device"), "medium Memory at /dev/shm"},
		{"CrashLoop SharedMemoryFull unknown", crashOf(app, 1, "Error while attaching to shared memory segment (size 4096)"), "/dev/shm"},
		{"CrashLoop SharedMemoryFull unknown", crashOf(app, 137, "Failed to increase the shared memory pool size for key 'region_2'"), "/dev/shm"},
		{"CrashLoop SharedMemoryFull unknown", crashOf(app, 1, "unable to write to file </torch_7_1>: No space left on device (28)"), "/dev/shm"},
		{"CrashLoop SharedMemoryFull unknown", crashOf(app, 1, "  lock = _multiprocessing.SemLock(\nOSError: [Errno 28] No space left on device\n"), "/dev/shm"},
		{"CrashLoop DiskFull unknown", crashOf(app, 1, "using /dev/shm for queues\nNo space left on device: '/models/a.bin'"), "disk"},
		{"CrashLoop BusError unknown", crashOf(app, 135, ""), "/dev/shm"},
		{"CrashLoop PortTaken unknown", crashOf(queueProxy, 1, "listen tcp :9090: bind: address already in use"), "Move your own program.*-c queue-proxy"},
		{"CrashLoop WrongPlatform unknown", crashOf("daprd", 1, "starting\nhelper: exec format error"), "architecture.*Dapr adds"},
		{"CrashLoop HeapFull unknown", crashOf("otc-container", 1, "java.lang.OutOfMemoryError"), "heap size.*OpenTelemetryCollector"},
		{"CrashLoop IllegalInstruction unknown", crashOf("storage-initializer", 132, ""), "AVX.*KServe adds"},
		{"CrashLoop GPUMemory unknown", crashOf(app, 137, "ValueError: No available memory for the cache blocks"), "context length"},
		{"CrashLoop  unknown", crashOf(app, 1, "SINK is not set"), "does not say why.*kubectl logs"},
		{"NodeAdmissionFailed DevicePluginBroken node", first(failed("UnexpectedAdmissionError", allocate+"rpc error: code = Unavailable desc = EOF")), "does not answer"},
		{"NodeAdmissionFailed DeviceRefused node", first(failed("UnexpectedAdmissionError", allocate+"rpc error: code = Unknown desc = no")), "if other pods get theirs"},
		{"NodeAdmissionFailed DeviceRequestInvalid unknown", first(failed("UnexpectedAdmissionError", allocate+"rpc error: code = InvalidArgument desc = no")), "resources.limits"},
		{"NeverReady ProgressDeadline unknown", InspectCondition("a", "ProgressDeadlineExceeded", "").Failure, "deadline passed.*progress-deadline"},
		{"ImagePullFailed TagUnresolved unknown", InspectCondition("a", "ContainerMissing", `Unable to fetch image "a/b:1": x509: unknown authority`).Failure, "x509.*registries-skipping"},
		{"PodFailed Unexplained unknown", InspectCondition("a", "NotOwned", "It is another's").Failure, "NotOwned: It is another's.*describe revision"},
		{"CrashLoop Injected unknown", crashOf("vault-agent-init", 1, ""), "Vault adds container vault-agent-init.*vault.hashicorp.com"},
		{"CrashLoop WrongPlatform unknown", crashOf(app, 1, "starting\nfork/exec /bin/helper: exec format error"), "architecture.*kubectl logs"},
		{"CrashLoop GPUMemory unknown", crashOf(app, 1, "torch.OutOfMemoryError: CUDA out of memory."), "larger GPU"},
		{"CrashLoop HeapFull unknown", crashOf(app, 134, "FATAL ERROR: JavaScript heap out of memory"), "heap size"},
		{"CrashLoop PortTaken unknown", crashOf(app, 1, "listen tcp :9090: bind: address already in use"), "queue-proxy uses"},
		{"CrashLoop BadCommand unknown", crashOf(app, 127, ""), "missing"},
		{"CrashLoop IllegalInstruction unknown", crashOf(app, 132, ""), "AVX"},
		{"CrashLoop Finished unknown", crashOf(app, 0, ""), "keep running"},

		{"ContainerCannotRun DiskFull node", waitOf(app, "CreateContainerError", "failed to create containerd container: mkdir /var/lib/containerd/a: no space left on device"), "Free space"},
		{"ContainerCannotRun CgroupsExhausted node", startOf("unable to apply cgroup configuration: mkdir /sys/fs/cgroup/memory/kubepods/a: no space left on device"), `\(container user-container, unable.*not its disk`},
		{"ContainerCannotRun RuntimeBroken node", startOf(noRunc), `"runc".*installation`},
		{"ContainerCannotRun InitDied unknown", startOf(noInit), "128m is"},
		{"ContainerCannotRun CUDATooNew workload", startOf("error running hook #0: nvidia-container-cli: requirement error: unsatisfied condition: cuda>=12.8"), "cuda>=12.8.*older CUDA"},
		{"ContainerCannotRun GPURuntime node", startOf("error running hook #0: nvidia-container-cli: initialization error: nvml error: driver/library version mismatch"), "version mismatch.*driver"},
		{"ContainerCannotRun MemoryTooLow workload", startOf("container init was OOM-killed (memory limit too low?)"), "resources.limits.memory"},
		{"ContainerCannotRun MemoryTooLow workload", startOf("error setting cgroup config for procHooks process: unable to set memory limit to 131072"), "128Mi"},
		{"ContainerCannotRun StaleMount node", waitOf(app, "CreateContainerError", `failed to generate spec: failed to stat "/a": transport endpoint is not connected`), "FUSE"},
		{"ContainerCannotRun RuntimeStalled node", waitOf(app, "CreateContainerError", "context deadline exceeded"), "runtime on node-7"},
		{"ContainerCannotRun RuntimeStalled node", waitOf(app, "CreateContainerError", "Kubelet may be retrying requests that are timing out in CRI-O due to system load: name is reserved"), "system load"},
		{"ContainerCannotRun NodeExhausted node", startOf("fork/exec /usr/bin/runc: resource temporarily unavailable"), "process IDs"},
		{"ContainerCannotRun ImageDamaged node", waitOf(app, "CreateContainerError", "failed to create containerd container: parent snapshot sha256:1 does not exist: not found"), "with crictl"},
		{"ContainerCannotRun ImageDamaged node", waitOf(app, "CreateContainerError", "failed to create containerd container: mount callback failed on /a: read /a/etc/passwd: input/output error"), "with crictl"},
		{"ContainerCannotRun Cgroups node", startOf(`mounting "cgroup" to rootfs at "/sys/fs/cgroup": no such file or directory`), "cgroup driver"},
		{"ContainerCannotRun CPULimit unknown", startOf("error setting cgroup config: write /sys/fs/cgroup/cpu/a/cpu.cfs_quota_us: invalid argument"), "limits.cpu"},
		{"ContainerCannotRun BadSysctl workload", startOf(noSysctl), "rmem_max.*securityContext.sysctls"},
		{"ContainerCannotRun NodeExhausted node", startOf("error loading seccomp filter: errno 524"), "room for seccomp"},
		{"ContainerCannotRun CommandNotFound workload", startOf(`exec: "/nvml-exporter": no such file or directory`), "ENTRYPOINT"},
		{"ContainerCannotRun ProfileMissing node", waitOf(app, "CreateContainerError", `failed to create containerd container: cannot load seccomp profile "/a.json"`), "Install"},
		{"ContainerCannotRun Injected cluster", waitOf("istio-init", "CreateContainerConfigError", "container's runAsUser breaks non-root policy"), "Istio adds container istio-init"},
		{"ContainerCannotRun Injected cluster", crashOf(queueProxy, 255, "exec /ko-app/queue: exec format error\n"), "config-deployment"},
		{"ContainerCannotRun NamedUser workload", waitOf(app, "CreateContainerConfigError", "container has runAsNonRoot and image has non-numeric user (web), cannot verify user is non-root"), `\(web\).*runAsUser`},
		{"ContainerCannotRun RootUser workload", waitOf(app, "CreateContainerConfigError", "container has runAsNonRoot and image will run as root"), "runAsUser"},
		{"ContainerCannotRun UnknownUser workload", waitOf(app, "CreateContainerError", "failed to create containerd container: mount callback failed on /tmp/a: no users found"), "/etc/passwd"},
		{"ContainerCannotRun WrongPlatform workload", crashOf(app, 255, "exec /srv/shop: exec format error\n"), "architecture"},
		{"ContainerCannotRun WrongPlatform workload", crashOf(app, 1, `standard_init_linux.go:211: exec user process caused "exec format error"`), "architecture"},
		{"ContainerCannotRun WrongPlatform workload", crashOf(app, 1, "exec container process `/srv/shop`: Exec format error"), "architecture"},
		{"ContainerCannotRun WrongPlatform workload", crashOf(app, 1, "exec /dev/nvidia: exec format error, no space left on device"), "architecture"},
		{"ContainerCannotRun BadEnvironment workload", crashOf(app, 255, "exec /srv/shop: argument list too long"), "enableServiceLinks"},
		{"ContainerCannotRun BadMount workload", startOf(`error mounting "/a" to rootfs at "/etc/shop.yaml": not a directory`), "/etc/shop.yaml.*subPath"},
		{"ContainerCannotRun BadMount workload", waitOf(app, "CreateContainerError", `failed to generate spec: failed to mkdir "/data": read-only file system`), "hostPath"},
		{"ContainerCannotRun NoCommand workload", waitOf(app, "CreateContainerError", "failed to generate spec: no command specified"), "ENTRYPOINT"},
		{"ContainerCannotRun CommandNotFound workload", startOf(`exec: "serve": executable file not found in $PATH`), `"serve".*command`},
		{"ContainerCannotRun CommandNotFound workload", crashOf(app, 255, "exec /start.sh: no such file or directory\n"), "CRLF"},
		{"ContainerCannotRun NotExecutable workload", startOf(`exec: "/start.sh": permission denied`), "Make the command executable"},

		{"ProbeFailed Injected unknown", killOf("istio-proxy", "startup"), "control plane"},
		{"ProbeFailed Startup unknown", killOf(app, "startup"), "failureThreshold"},
		{"ProbeFailed  unknown", killOf(app, "liveness"), "startupProbe"},
		{"HookFailed Injected cluster", waitOf("linkerd-proxy", reasonHook, ""), "Linkerd adds"},
		{"HookFailed  workload", first(container(app, 2, waiting(reasonHook, ""), exited("Error", 143, 20))), "postStart"},

		{"ImagePullFailed DiskFull node", pullOf("failed to extract layer: write /var/lib/containerd/a: no space left on device"), "Free space on the disk of node-7"},
		{"ImagePullFailed KubeletThrottled node", waitOf(app, "ErrImagePull", "pull QPS exceeded"), "registryPullQPS"},
		{"ImagePullFailed RateLimited cluster", pullOf("429 Too Many Requests - Server message: toomanyrequests"), "mirror"},
		{"ImagePullFailed Untrusted node", pullOf("tls: failed to verify certificate: x509: certificate signed by unknown authority"), "CA certificate"},
		{"ImagePullFailed PlainHTTP node", pullOf("http: server gave HTTP response to HTTPS client"), "insecure"},
		{"ImagePullFailed RegistryUnreachable cluster", pullOf("failed to authorize: failed to fetch anonymous token: dial tcp 192.0.2.1:443: i/o timeout"), "DNS"},
		{"ImagePullFailed RegistryUnreachable cluster", pullOf(`failed to do request: Head "https://example.com/v2/shop/manifests/v2": Proxy Authentication Required`), "proxy and firewall"},
		{"ImagePullFailed RegistryUnreachable cluster", pullOf(`pinging container registry example.com: Get "https://example.com/v2/": EOF`), "DNS"},
		{"ImagePullFailed RuntimeDown node", pullOf("dial unix /run/containerd/containerd.sock: connect: connection refused"), "runtime on node-7"},
		{"ImagePullFailed BadFormat workload", pullOf("failed to extract layer: lchown /a: invalid argument"), "user IDs"},
		{"ImagePullFailed RegistryDown cluster", pullOf("unexpected status from HEAD request: 503 Service Unavailable"), "503"},
		{"ImagePullFailed TimedOut node", waitOf(app, "ErrImagePull", "rpc error: code = Canceled desc = context canceled"), "timeout"},
		{"ImagePullFailed StoreDamaged node", waitOf(app, "ImageInspectError", "Failed to inspect image"), "crictl"},
		{"ImagePullFailed StoreDamaged node", pullOf("failed to get reader from content store: blob sha256:1 expected at /a: blob not found: not found"), "crictl"},
		{"ImagePullFailed ModelImage workload", waitOf("modelcar-init", "ErrImagePull", "not found"), "container modelcar-init.*storageUri"},
		{"ImagePullFailed ShortName workload", pullOf("short name mode is enforcing, but image name shop:v2 returns ambiguous list"), "full name"},
		{"ImagePullFailed Injected cluster", waitOf(queueProxy, "ErrImagePull", "403 Forbidden"), "container queue-proxy.*config-deployment"},
		{"ImagePullFailed InvalidName workload", waitOf(app, "InvalidImageName", ""), "lower case"},
		{"ImagePullFailed NeverPull workload", waitOf(app, "ErrImageNeverPull", ""), "imagePullPolicy"},
		{"ImagePullFailed Unsigned workload", waitOf(app, "ImagePullBackOff", `Back-off pulling image "example.com/shop:v2": SignatureValidationFailed: no signature exists`), "Sign the image"},
		{"ImagePullFailed WrongPlatform workload", pullOf("no match for platform in manifest: not found"), "architecture"},
		{"ImagePullFailed BadFormat workload", pullOf("Pulling Schema 1 images have been deprecated and disabled by default"), "current tool"},
		{"ImagePullFailed AccessDenied workload", pullOf("failed to authorize: 401 Unauthorized"), "imagePullSecrets"},
		{"ImagePullFailed AccessDenied workload", waitOf(app, "ErrImagePull", "initializing source docker://example.com/shop:v2: unable to retrieve auth token: unauthorized"), "denied: unable to retrieve"},
		{"ImagePullFailed NotFound workload", pullOf("example.com/shop:v2: not found"), `\(example.com/shop:v2, not found\)`},

		{"ConfigMissing CacheTimeout cluster", waitOf(app, "CreateContainerConfigError", "failed to sync configmap cache: timed out waiting for the condition"), "configmap cache.*retries"},
		{"ConfigMissing SubPath workload", waitOf(app, "CreateContainerConfigError", `failed to prepare subPath for volumeMount "data"`), `"data".*subPath`},
		{"ConfigMissing Injected cluster", waitOf("storage-initializer", "CreateContainerConfigError", `secret "storage-config" not found`), "storage-config.*KServe adds"},

		{"Unschedulable ClaimInUse workload", tallyOf("9 node has pod using PersistentVolumeClaim with the same name and ReadWriteOncePod access mode"), "ReadWriteMany"},
		{"Unschedulable ClaimUnbound workload", tallyOf("pod has unbound immediate PersistentVolumeClaims"), "kubectl describe pvc"},
		{"Unschedulable NoGPU cluster", tallyOf("2 Insufficient nvidia.com/gpu, 7 node(s) didn't match Pod's node affinity/selector"), "device plugin"},
		{"Unschedulable Full cluster", tallyOf("2 Insufficient cpu, 7 node(s) didn't match Pod's node affinity/selector"), "Add nodes"},
		{"Unschedulable NoGPU cluster", tallyOf("9 Insufficient google.com/tpu"), "device plugin"},
		{"Unschedulable NoGPU cluster", tallyOf(`could not find ResourceClaim "shop/gpu"`), "any ResourceClaim"},
		{"Unschedulable NoPodSlots cluster", tallyOf(master + ", 8 Too many pods"), "maxPods"},
		{"Unschedulable NoVolumeRoom cluster", tallyOf("9 node(s) exceed max volume count"), "no more volumes"},
		{"Unschedulable VolumeElsewhere cluster", tallyOf("2 Insufficient cpu, 7 node(s) didn't match PersistentVolume's node affinity"), "in that zone"},
		{"Unschedulable UnnamedTaint unknown", tallyOf("9 node(s) had untolerated taint(s)"), "toleration.*describe nodes"},
		{"Unschedulable NodesChanging cluster", tallyOf("9 node(s) had untolerated taint {karpenter.sh/disrupted: }"), "no cure"},
		{"Unschedulable  cluster", tallyOf("9 node(s) had untolerated taint {CriticalAddonsOnly: true}"), "Add nodes"},
		{"Unschedulable NodesUnfit node", tallyOf(master + ", 8 node(s) had untolerated taint {node.kubernetes.io/disk-pressure: }"), "under pressure"},
		{"Unschedulable VolumeElsewhere cluster", tallyOf("9 node(s) had volume node affinity conflict"), "zone"},
		{"Unschedulable Spread workload", tallyOf("9 node(s) didn't match pod anti-affinity rules"), "Relax"},
		{"Unschedulable NoNodeSelected workload", tallyOf(master + ", 8 node(s) didn't match Pod's node affinity/selector"), "nodeSelector"},
		{"Unschedulable Untolerated workload", tallyOf("9 node(s) had untolerated taint {team: ml}"), "toleration"},
		{"Unschedulable  cluster", tallyOf(master), "Add nodes"},
		{"NodesCordoned OthersExcluded cluster", tallyOf("8 node(s) didn't match Pod's node affinity/selector, 1 node(s) were unschedulable"), "uncordon.*nodeSelector"},
		{"NodesCordoned OthersFull cluster", tallyOf("8 Insufficient memory, 1 node(s) were unschedulable"), "uncordon.*add nodes"},

		{"PodCreationRefused WebhookDown cluster", Refusal("shop", `Internal error occurred: failed calling webhook "a.example.com": no endpoints available`, at(1)), "a.example.com.*does not answer"},
		{"PodCreationRefused QuotaExceeded cluster", refusalOf("exceeded quota: team, requested: pods=1"), "Raise the namespace's ResourceQuota"},
		{"PodCreationRefused QuotaNeedsSidecarLimits workload", refusalOf("failed quota: team: must specify limits.cpu for: queue-proxy"), "queue.sidecar"},
		{"PodCreationRefused QuotaNeedsLimits workload", refusalOf("failed quota: team: must specify limits.cpu"), "resources"},
		{"PodCreationRefused LimitRange workload", refusalOf("maximum memory usage per Container is 1Gi, but limit is 2Gi"), "LimitRange"},
		{"PodCreationRefused MeshNeedsPrivilege cluster", refusalOf(`violates PodSecurity "baseline:latest": non-default capabilities (container "istio-init" must not include "NET_ADMIN" in securityContext.capabilities.add)`), "CNI"},
		{"PodCreationRefused PodSecurity workload", refusalOf(`violates PodSecurity "restricted:latest": runAsNonRoot != true`), "securityContext"},
		{"PodCreationRefused SecurityContextConstraints workload", refusalOf("unable to validate against any security context constraint: [" + unusable + "provider restricted-v2: .containers[0].runAsUser: Invalid value: 1000, " + unusable + "]"), `\[provider restricted-v2.*1000.*SCC`},
		{"PodCreationRefused ServiceAccountMissing workload", refusalOf(`error looking up service account shop/web: serviceaccount "web" not found`), "serviceAccountName"},
		{"PodCreationRefused ClassMissing workload", refusalOf(`pod rejected: RuntimeClass "kata" not found`), "runtimeClassName"},
		{"PodCreationRefused NamespaceEnding none", refusalOf("unable to create new content in namespace shop because it is being terminated"), "Nothing needs"},
		{"PodCreationRefused PolicyDenied workload", refusalOf("ValidatingAdmissionPolicy 'owner' with binding 'owner' denied request: no label"), "no label.*exception"},
		{"PodCreationRefused PolicyDenied workload", refusalOf("denied the request: GKE Warden rejected the request because it violates one or more constraints.\nViolations details: hostPath\nRequested by user: 'a', groups: 'b'."), `request: Violations details: hostPath\)`},
		{"PodCreationRefused PolicyDenied workload", refusalOf("pod node label selector conflicts with its namespace node label selector"), "exception"},
		{"PodCreationRefused Invalid workload", Refusal("shop", `Pod "shop-6d5f-abcde" is invalid: spec.containers[0].resources.requests: Invalid value`, at(1)), "Correct the field"},

		{"VolumeUnavailable SourceMissing workload", mountOf(`secret "certs" not found`), `"certs".*Create`},
		{"VolumeUnavailable InUse workload", stuckOn(event("FailedAttachVolume", `Multi-Attach error for volume "pvc-1" Volume is already used by pod(s) old`, "", 1)), "ReadWriteMany"},
		{"VolumeUnavailable HostPath workload", mountOf("hostPath type check failed: /models is not a directory"), "/models.*node-7"},
		{"VolumeUnavailable DriverMissing node", mountOf("driver name efs.csi.aws.com not found in the list of registered CSI drivers"), "efs.csi.aws.com.*driver's pod"},
		{"VolumeUnavailable DiskFull node", mountOf("mkdir /var/lib/kubelet/pods/a: no space left on device"), "Free space"},
		{"VolumeUnavailable CacheTimeout cluster", mountOf("failed to sync secret cache: timed out waiting for the condition"), "API server"},
		{"VolumeUnavailable AccessDenied unknown", mountOf("mount failed: exit status 32\nMounting command: mount\nMounting arguments: -o password=hunter2\nOutput: mount.nfs: access denied by server"), "status 32 Output: mount.nfs.*credentials"},
		{"VolumeUnavailable FileSystemDamaged cluster", mountOf("rpc error: code = Internal desc = 'fsck' found errors on device /dev/sdb"), "repair"},
		{"VolumeUnavailable AccessDenied unknown", mountOf("rpc error: code = Unknown desc = An IAM role must be associated with service account web"), "identity"},
		{"VolumeUnavailable AttachLimit node", mountOf("rpc error: code = ResourceExhausted desc = Attachment limit exceeded for volume"), "cordon"},
		{"VolumeUnavailable NoFUSESidecar workload", mountOf("rpc error: code = FailedPrecondition desc = failed to find the sidecar container in Pod spec"), "gke-gcsfuse/volumes"},
		{"VolumeUnavailable BadVolume workload", mountOf("rpc error: code = NotFound desc = storage: bucket doesn't exist"), "doesn't exist.*name of the disk"},
		{"VolumeUnavailable StorageFailing cluster", mountOf("rpc error: code = DeadlineExceeded desc = context deadline exceeded"), "storage system"},

		{"SandboxFailed NoAddress node", sandboxOf(network + `plugin type="bridge" failed (add): failed to allocate for range 0: no IP addresses available in range set: 10.0.0.1-10.0.0.254`), `\(plugin type="bridge".*subnet`},
		{"SandboxFailed DiskFull node", sandboxOf("mkdir /run/containerd/a: no space left on device"), "Free space"},
		{"SandboxFailed NoAddress node", sandboxOf(network + "error at storage engine: Could not allocate IP in range"), "subnet"},
		{"SandboxFailed CgroupsExhausted node", sandboxOf("mkdir /sys/fs/cgroup/memory/kubepods/a: cannot allocate memory"), "out of cgroups"},
		{"SandboxFailed RuntimeStalled node", sandboxOf(`failed to reserve sandbox name "a"`), "overloaded"},
		{"SandboxFailed NetworkPlugin node", sandboxOf(network + "context deadline exceeded"), "CNI"},
		{"SandboxFailed NodeExhausted node", sandboxOf("fork/exec /usr/bin/runc: resource temporarily unavailable"), "process IDs"},
		{"SandboxFailed RuntimeBroken node", sandboxOf(noRunc), "installation"},
		{"SandboxFailed BadSysctl workload", sandboxOf(noSysctl), "sysctls"},
		{"SandboxFailed PauseImage node", sandboxOf("initializing source docker://example.com/pause:3.9: i/o timeout"), "pause image"},
		{"SandboxFailed InitDied unknown", sandboxOf(noInit), "128m is"},
		{"SandboxFailed RuntimeMissing node", sandboxOf(`failed to get sandbox runtime: no runtime for "nvidia" is configured`), "RuntimeClass"},
		{"SandboxFailed MemoryTooLow workload", sandboxOf("container init was OOM-killed (memory limit too low?): unknown"), "128Mi"},
		{"SandboxFailed NetworkMissing workload", sandboxOf(network + "cannot find a network-attachment-definition (fast) in namespace (shop)"), "NetworkAttachmentDefinition"},
		{"SandboxFailed PauseImage node", sandboxOf(`failed to get sandbox image "registry.example.com/pause:3.9": not found`), "sandbox_image"},
		{"SandboxFailed NetworkPlugin node", stuckOn(event("NetworkNotReady", "network is not ready: cni plugin not initialized", "", 2, 60)), "CNI"},
		{"SandboxFailed SandboxChanged node", Refine(crashOf(app, 0, ""), []corev1.Event{event("SandboxChanged", "", "", 5, 50)}), "restarted once because.*cgroup"},
		{"InotifyExhausted  node", sandboxOf("failed to create inotify fd: too many open files"), "max_user_instances"},

		{"NeverReady NoAnswer workload", unreadyOf(queueProxy), `\$PORT.*containerPort`},
		{"NeverReady Injected cluster", unreadyOf("istio-proxy"), "control plane"},
		{"NeverReady  workload", unreadyOf("logs"), "container logs.*readinessProbe"},
	}
}

func TestVariants(t *testing.T) {
	for _, test := range variantCases() {
		tallies := told(test.got)
		got := strings.Join([]string{string(test.got.Cause), test.got.Variant, string(BlameOf(tallies[0]))}, " ")
		if text := factAndFix(tallies, shop); got != test.want || !regexp.MustCompile(test.words).MatchString(text) {
			t.Errorf("got %s: %s\nwant %s: %s", got, text, test.want, test.words)
		}
		checkLine(t, test.got.Tally().Detail, MaxDetail)
	}
}

func TestEveryVariantHasAFixtureAndReadsWell(t *testing.T) {
	tested := map[string]int{}
	for _, test := range variantCases() {
		tested[string(test.got.Cause)+test.got.Variant]++
	}
	for cause, rows := range variants {
		for i, v := range rows {
			if tested[string(cause)+v.name] == 0 || rank(cause, v.name) != i {
				t.Errorf("%s %s has no fixture, or no name of its own", cause, v.name)
			}
			if words := strings.Join(v.words, ""); words != strings.ToLower(words) {
				t.Errorf("%s %s has words that are not in lower case", cause, v.name)
			}
			text := factAndFix([]guard.Tally{{Cause: cause, Variant: v.name, Count: 1}}, shopGone)
			if strings.HasSuffix(text, ".") || containsAny(text, "{", "()", "  ", "kubectl logs", "describe pod") {
				t.Errorf("%s %s reads: %s", cause, v.name, text)
			}
		}
	}
}

// A container can print any of the words, and must not shift the blame by it.
func TestOutputMovesNoBlameThroughAVariant(t *testing.T) {
	for _, rows := range variants {
		for _, v := range rows {
			for _, words := range v.words {
				if f := crashOf(app, 1, "fatal: "+words); BlameOf(told(f)[0]) != BlameUnknown {
					t.Errorf("%q gives %s %s", words, f.Cause, f.Variant)
				}
			}
		}
	}
}

func TestVariantFromANewerReleaseGoesByItsCause(t *testing.T) {
	tallies := []guard.Tally{{Cause: ImagePullFailed, Variant: "New", Count: 1}, {Cause: ImagePullFailed, Count: 1}}
	if got := Describe(tallies); got != "2 pods cannot pull an image" || BlameOf(tallies[0]) != BlameWorkload {
		t.Errorf("Describe() = %q, blame %s", got, BlameOf(tallies[0]))
	}
}

func TestLeadGoesByTheVariantsBlame(t *testing.T) {
	tallies := []guard.Tally{{Cause: ImagePullFailed, Variant: "DiskFull", Count: 9}, {Cause: CrashLoop, Count: 1}}
	if got := Lead(tallies); got != CrashLoop || LeadBlame(tallies[:1]) != BlameNode {
		t.Errorf("Lead() = %s, and the pull's blame is %s", got, LeadBlame(tallies[:1]))
	}
}
