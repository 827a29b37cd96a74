package failure

import "revisionguard.dev/revision-guard/pkg/apis/guard"

// The variants that code picks by name.
const (
	nodeRestarted  = "NodeRestarted"
	sandboxChanged = "SandboxChanged"
	cacheTimeout   = "CacheTimeout"
	attachLimit    = "VolumeLimit"
	pastDeadline   = "ProgressDeadline"
	tagUnresolved  = "TagUnresolved"
	unexplained    = "Unexplained"
	// seeMessage stands for any variant, where all that is left of it is the guard's own message.
	seeMessage = "SeeMessage"
)

const (
	freeDisk          = "Free space on the disk of {node}, where images and containers are kept, or give the nodes larger disks or the service a smaller image"
	rebuildImage      = "Build the image for the node's architecture, such as amd64 or arm64 (Docker's flag --platform), or select nodes by kubernetes.io/arch"
	longerStartup     = "If the program needs longer to load, raise the startupProbe's failureThreshold or periodSeconds, and serving.knative.dev/progress-deadline to match. Otherwise check the probe's port and path"
	uncordon          = "Look for a reboot daemon or a PodDisruptionBudget that blocks a drain, then uncordon the nodes that are fit to use"
	listCordoned      = ". List the cordoned nodes with: kubectl get nodes --field-selector spec.unschedulable=true"
	mountSharedMemory = "Mount an emptyDir with medium Memory at /dev/shm, leave room for it in resources.limits.memory, and redeploy"
	awaitCache        = "The kubelet on {node} could not read a Secret or ConfigMap from the API server in time, and it retries by itself. If that lasts, check the API server's load and the node's connection to it"
)

// The runtime starts a sandbox as it does a container, so both fail in these ways.
var (
	// The kernel words this as a full disk.
	cgroupsExhausted = variant{
		name: "CgroupsExhausted", blame: BlameNode, words: []string{"/sys/fs/cgroup*no space left on device", "mkdir /sys/fs/cgroup*cannot allocate memory"},
		hint: "The kernel on {node} is out of cgroups, which older kernels leak. That is not its disk: reboot the node or upgrade its kernel, and cordon it meanwhile",
	}
	memoryTooLow = variant{
		name: "MemoryTooLow", blame: BlameWorkload, gist: "memory limit too low",
		words: []string{"oom-killed", "memory limit*too low", "minimum memory limit", "unable to set memory limit", "memory.limit_in_bytes: device or resource busy"},
		hint:  "Raise {memory limit} and redeploy. Check its unit: 128m is a fraction of a byte, and 128Mi is meant",
	}
	nodeExhausted = variant{
		name: "NodeExhausted", blame: BlameNode, words: []string{"resource temporarily unavailable", "cannot allocate memory", "too many open files", "session key: disk quota exceeded", "seccomp filter: errno 524"},
		hint: "The kernel on {node} is out of process IDs, memory, open files, keys or room for seccomp filters. Find what uses them up, and cordon the node meanwhile",
	}
	runtimeStalled = variant{
		name: "RuntimeStalled", blame: BlameNode,
		words: []string{"context deadline exceeded", "failed to reserve*name", "name is reserved", "name*is already in use", "ttrpc: closed", ".sock: connect"},
		hint:  "The container runtime on {node} is overloaded or stuck, often by slow disk I/O. The kubelet retries; if that lasts, restart the runtime or cordon the node",
	}
	runtimeBroken = variant{
		name: "RuntimeBroken", blame: BlameNode, words: []string{"unable to retrieve oci runtime error", "failed to start shim", "binary not installed"},
		hint: "The runtime on {node} cannot run one of its own programs, such as runc or a shim. Mend its installation, and cordon the node meanwhile",
	}
	badSysctl = variant{
		name: "BadSysctl", blame: BlameWorkload, words: []string{"init: open /proc/sys/", "init: write /proc/sys/", "write sysctl key"},
		hint: "The kernel on {node} has no such sysctl for a pod, or refuses its value. Correct securityContext.sysctls and redeploy",
	}
	initDied = variant{
		name: "InitDied", blame: BlameUnknown, words: []string{"read init-p: connection reset", "final child's pid from pipe"},
		hint: "The runtime's first process died, mostly of a tiny memory limit. Check the unit of {memory limit}: 128m is a fraction of a byte. If it is right, check the kernel and free process IDs of {node}",
	}
)

// variants has the cases of each cause. The first that fits is taken, so an error's own words come
// before an exit code or a container's name, and precise words before broad ones. A variant that rests on what
// a container wrote keeps its cause's blame. variants_test.go has a fixture for each.
var variants = map[guard.Cause][]variant{
	EphemeralStorageExceeded: {{
		name: "Autopilot", blame: BlameWorkload, test: onAutopilot, words: []string{"total limit of containers", "local ephemeral storage limit"},
		hint: "GKE Autopilot sets the limit to the request, whatever limit you give. Raise resources.requests.ephemeral-storage along with {storage limit} and redeploy",
	}},

	NodeAdmissionFailed: {{
		name: "PartOfACore", blame: BlameWorkload, words: []string{"not multiple cpus per core"},
		hint: "The kubelet on {node} gives out whole physical cores only. Make the CPU request a multiple of the threads per core, mostly 2, and redeploy",
	}, {
		name: "SharedDevice", blame: BlameWorkload, words: []string{"maximum request size for shared resources"},
		hint: "The GPUs of {node} are shared, so a container can ask for only one. Lower the limit to 1 and redeploy, or select other nodes",
	}, {
		name: "Topology", blame: BlameNode, words: []string{"topologyaffinityerror", "topology affinity error", "smtalignmenterror", "not enough cpus available"},
		hint: "The CPU or topology manager policy of {node} cannot place the pod's CPUs, memory and devices, and the scheduler does not know that. Lower the requests to fit one NUMA node, or relax the policy",
	}, {
		name: "DevicesUnhealthy", blame: BlameNode, unprovoked: true,
		words: []string{
			"no healthy devices", "unhealthy devices", "unregistered device", "number of devices unavailable", "allocated less resources",
			"gpu is lost", "fallen off the bus", "gpu requires reset", "unknown device:", "no such device", "driver not loaded", "driver/library version mismatch",
			"calling nvml", "creating nvml", "initialize nvml", "device link information",
		},
		hint: "The kubelet on {node} lacks devices that it has offered. Check the device plugin and the driver there, as for a GPU, and cordon the node meanwhile",
	}, {
		// This is the plugin's own answer, and may be to what the pod asks for.
		name: "DeviceRequestInvalid", blame: BlameUnknown, words: []string{"rpc error: code = invalidargument", "rpc error: code = outofrange"},
		hint: "The device plugin on {node} refuses the pod's request. Check the number and kind of devices in resources.limits against what the plugin allows",
	}, {
		// The kubelet asks for a preference only among devices that it knows to be free, and enough.
		name: "DevicePluginBroken", blame: BlameNode, unprovoked: true,
		words: []string{
			"getpreferredallocation rpc failed", "unknown device plugin", "endpoint*has been stopped", "no containers return", "failed to write checkpoint",
			"rpc error: code = unavailable", "rpc error: code = deadlineexceeded", "rpc error: code = canceled", "rpc error: code = internal", "rpc error: code = unimplemented",
		},
		hint: "The device plugin on {node} fails or does not answer the kubelet. Read its log, check the driver and the devices, as for a lost GPU, and restart it. Cordon the node meanwhile",
	}, {
		name: "DeviceRefused", blame: BlameNode, words: []string{"allocate failed due to rpc error"},
		hint: "The device plugin on {node} would not give the pod its devices. Read its log: if other pods get theirs, check this one's resources.limits and annotations, and otherwise cordon the node",
	}, {
		name: "LabelsDiffer", blame: BlameNode, unprovoked: true, reasons: []string{"NodeAffinity", "TaintToleration", "InvalidNodeInfo"},
		hint: "The scheduler and the kubelet on {node} disagree about its labels or taints, as they can just after it starts. If that lasts, restart the kubelet, and cordon the node meanwhile",
	}, {
		name: attachLimit, blame: BlameNode, unprovoked: true, reasons: []string{"VolumeAttachmentLimitExceeded"},
		hint: "No more volumes can be attached to {node}, though its CSI driver offers more. Correct the driver's limit, or cordon the node",
	}, {
		name: "ShuttingDown", blame: BlameNode, unprovoked: true, reasons: []string{"NodeShutdown"},
		hint: "The kubelet on {node} is in a shutdown. If the node stays up, restart its kubelet, and cordon it meanwhile",
	}},

	PodFailed: {{
		name: unexplained, blame: BlameUnknown, test: onlyReported, fact: "Knative reports a failure{detail}",
		hint: "No pod tells more. Read Knative's own account in the conditions{with conditions}",
	}},

	Disrupted: {{
		name: nodeRestarted, blame: BlameNone, test: rejectedAfterRunning,
		hint: "Nothing needs fixing. A kubelet checks its pods again when it restarts, as on a spot node that was preempted, and may refuse them before its labels or devices are back",
	}},

	OOMKilled: {{
		name: "StorageInitializer", blame: BlameCluster, containers: []string{"storage-initializer", "modelcar", "modelcar-init"},
		hint: "The service's resources do not apply to {container}, which KServe adds. Raise {memory limit}",
	}, {
		name: "KServeSidecar", blame: BlameCluster, containers: []string{"agent"}, test: inKServePod,
		hint: "The service's resources do not apply to {container}, which KServe adds. In KServe's ConfigMap inferenceservice-config, raise the memoryLimit of agent, logger or batcher",
	}, {
		name: "Injected", blame: BlameWorkload, test: inInjected,
		hint: "The service's resources do not apply to {container}, which is injected. Raise {memory limit} and redeploy",
	}, {
		name: "NoLimit", blame: BlameWorkload, test: withoutMemoryLimit,
		hint: "The container has no limit, so it was {node} that ran out of memory. Set resources.requests.memory to what it needs, and resources.limits.memory, and redeploy",
	}},

	CrashLoop: {{
		name: "MeshCNI", blame: BlameNode, containers: []string{"istio-validation", "linkerd-network-validator"},
		hint: "The mesh's CNI plugin on {node} did not set up the pod's network, as {container} found. Check the istio-cni-node or linkerd-cni pod there; a new pod works once that is ready",
	}, {
		name: "MeshInit", blame: BlameCluster, containers: []string{"istio-init", "linkerd-init"},
		hint: "{injected}. To set up iptables it needs NET_ADMIN, NET_RAW and the iptables kernel modules on {node}; or use the mesh's CNI plugin. {read output}",
	}, {
		name: "SharedMemoryFull", blame: BlameUnknown, test: outOfSharedMemory,
		hint: "The container says that shared memory ran out: /dev/shm has 64Mi by default. " + mountSharedMemory + ". {read output}",
	}, {
		name: "GPUMemory", blame: BlameUnknown,
		words: []string{
			"cuda out of memory", "cuda*: out of memory", "cuda failure*out of memory", "cuda_error_out_of_memory", "hip out of memory", "torch*.outofmemoryerror",
			"no available memory for the cache blocks", "larger than*kv cache", "less than desired gpu memory", "not enough memory to handle*tokens",
		},
		hint: "The container says that GPU memory ran out, which resources.limits.memory does not raise. Use a smaller model, context length or batch, or a larger GPU. {read output}",
	}, {
		name: "HeapFull", blame: BlameUnknown, words: []string{"java.lang.outofmemoryerror", "javascript heap out of memory"},
		hint: "The container says that its heap is full. Raise the runtime's heap size, and {memory limit} with it. {read output}",
	}, {
		name: "PortTaken", blame: BlameUnknown, words: []string{"address already in use"},
		hint: "The container says that a port is taken. A pod's containers share their ports, and Knative's queue-proxy uses 8012, 8013, 8022, 8112, 9090 and 9091. Move your own program to a free port and redeploy. {read output}",
	}, {
		name: "WrongPlatform", blame: BlameUnknown, words: []string{"exec format error", "cannot execute binary file"},
		hint: "The container says that a program in it is built for another platform. " + rebuildImage + "{if injected}. {read output}",
	}, {
		name: "DiskFull", blame: BlameUnknown, words: []string{"no space left on device", "disk quota exceeded"},
		hint: "The container says that a disk is full: free or enlarge the volume that it writes to, or else the disk of {node}. {read output}",
	}, {
		name: "StartupOverdue", blame: BlameUnknown, test: outlastedStartupProbe,
		hint: "The run lasted as long as its startupProbe allows, so the kubelet may have ended it. " + longerStartup + ". {read output}",
	}, {
		name: "Killed", blame: BlameUnknown, codes: []int32{137},
		hint: "Exit code 137 is a SIGKILL. Mostly that is an out-of-memory (OOM) kill that the runtime did not report, or a failed liveness probe. Compare the memory in use with {memory limit}, and look for a probe's kill{with events}",
	}, {
		name: "IllegalInstruction", blame: BlameUnknown, codes: []int32{132},
		hint: "Exit code 132 is an illegal instruction: the program needs a CPU feature, such as AVX, that {node} lacks. Build it without that, or select newer nodes{if injected}",
	}, {
		name: "BusError", blame: BlameUnknown, codes: []int32{135},
		hint: "Exit code 135 is a SIGBUS. Mostly the program outgrew its shared memory: /dev/shm has 64Mi by default. " + mountSharedMemory + ". {read output}",
	}, {
		name: "ModelDownload", blame: BlameUnknown, containers: []string{"storage-initializer"},
		hint: "KServe's storage-initializer could not fetch the model. Check the storageUri, the storage credentials on the service account, and that the store can be reached before any mesh sidecar runs. {read output}",
	}, {
		name: "Injected", blame: BlameUnknown, test: inInjected,
		hint: "{injected}. {read output}",
	}, {
		name: "BadCommand", blame: BlameUnknown, codes: []int32{126, 127},
		hint: "A shell exits with 127 for a command or library that is missing, and with 126 for one that it cannot run. Check the command and the image. {read output}",
	}, {
		name: "Terminated", blame: BlameUnknown, codes: []int32{143},
		hint: "Exit code 143 is a SIGTERM. Mostly the kubelet sent it, for a failed probe or postStart hook or a new sandbox. See which{with events}",
	}, {
		name: "Finished", blame: BlameUnknown, codes: []int32{0},
		hint: "The program ended with no error, but a service must keep running. Check that its command starts a server on $PORT in the foreground. {read output}",
	}},

	ContainerCannotRun: {cgroupsExhausted, {
		name: "DiskFull", blame: BlameNode, words: []string{"no space left on device"}, gist: "the node's disk is full",
		hint: freeDisk,
	}, {
		name: "CUDATooNew", blame: BlameWorkload, words: []string{"unsatisfied condition: cuda"}, gist: "GPU runtime error",
		hint: "The image needs a newer CUDA than the NVIDIA driver of {node} has. Use an image with an older CUDA, or have the driver upgraded",
	}, {
		name: "GPURuntime", blame: BlameNode, words: []string{"nvidia-container-", "nvml error", "initialize nvml", "unresolvable cdi devices", "/dev/nvidia"}, gist: "GPU runtime error",
		hint: "Check the NVIDIA driver, container toolkit and device plugin on {node}; after a driver upgrade it needs a reboot. Cordon it meanwhile",
	}, memoryTooLow, {
		name: "StaleMount", blame: BlameNode, words: []string{"transport endpoint is not connected", "stale file handle", "stale nfs file handle"},
		hint: "A volume's mount on {node} has died, as when its FUSE driver is killed. Check the driver and its memory limit; only a new pod gets a new mount",
	}, runtimeStalled, nodeExhausted, runtimeBroken, badSysctl, initDied, {
		name: "ImageDamaged", blame: BlameNode, words: []string{"snapshot*does not exist", "content digest*not found", "failed to get image from containerd", "layer not known", "mount callback failed*input/output error"},
		hint: "The copy of the image on {node} is damaged. Remove it there with crictl, so that it is pulled again",
	}, {
		name: "CPULimit", blame: BlameUnknown, words: []string{"cpu.cfs_quota_us: invalid argument", "cpu.max: invalid argument"},
		hint: "The kernel refuses the CPU limit. Check that resources.limits.cpu is at least 10m, and no more than {node} has. If it is, upgrade the runtime there",
	}, {
		name: "Cgroups", blame: BlameNode, words: []string{"/sys/fs/cgroup", "cgroup config", "cgroupspath", "precreatehookerror", "prestarthookerror"},
		hint: "Check the cgroup setup of {node}: the kubelet and the runtime must use the same cgroup driver. Cordon the node meanwhile",
	}, {
		name: "ProfileMissing", blame: BlameNode, words: []string{"load*seccomp profile", "apparmor profile not found", "apparmor_parser"},
		hint: "Install the seccomp or AppArmor profile, and its tools, on {node}; or correct its name in the securityContext",
	}, {
		name: "Injected", blame: BlameCluster, test: inInjected,
		hint: "{injected}. Correct its image, user or mounts there",
	}, {
		name: "NamedUser", blame: BlameWorkload, words: []string{"non-numeric user"}, gist: "refused by runAsNonRoot",
		hint: "The kubelet cannot tell that a named user is not root. Set securityContext.runAsUser to its numeric ID, or use a numeric USER in the image, and redeploy",
	}, {
		name: "RootUser", blame: BlameWorkload, words: []string{"runasnonroot", "non-root policy"}, gist: "refused by runAsNonRoot",
		hint: "Set securityContext.runAsUser, or a numeric USER in the image, to an ID other than 0 and redeploy. A runAsNonRoot that is not in your YAML comes from Knative's secure-pod-defaults or a policy",
	}, {
		name: "UnknownUser", blame: BlameWorkload, words: []string{"unable to find user", "no users found", "unable to find group", "no groups found"},
		hint: "The image's USER is not in its /etc/passwd. Add it, or set a numeric securityContext.runAsUser, and redeploy",
	}, {
		name: "WrongPlatform", blame: BlameWorkload, words: []string{"exec format error"}, gist: "built for another platform",
		hint: rebuildImage + ". A script with no #! line fails in the same way",
	}, {
		name: "BadEnvironment", blame: BlameWorkload, words: []string{"argument list too long", "environment variable", "setenv", "invalid utf-8"}, gist: "its environment is too large or not text",
		hint: "Mount large or binary Secrets and ConfigMaps as files, not as environment variables. In a namespace with many Services, set enableServiceLinks to false",
	}, {
		name: "BadMount", blame: BlameWorkload, words: []string{"mounting*to rootfs", "error mounting", "create mountpoint", "generate spec: failed to mkdir"},
		hint: "Check the container's volumeMounts and redeploy: a file cannot be mounted over a directory or inside a read-only mount, a subPath must name a key that exists, and a hostPath must exist or be writable on the node",
	}, {
		name: "NoCommand", blame: BlameWorkload, words: []string{"no command specified"}, gist: "no command",
		hint: "Give the image an ENTRYPOINT, or the container a command, and redeploy",
	}, {
		name: "CommandNotFound", blame: BlameWorkload, words: []string{"executable file*not found", "exec*no such file or directory"}, gist: "command not found",
		hint: "Correct the container's command or the image's ENTRYPOINT and redeploy. If the file is there, its interpreter or C library is missing, or a script has CRLF line ends",
	}, {
		name: "NotExecutable", blame: BlameWorkload, words: []string{"exec*permission denied", "exec*is a directory", "exec*operation not permitted", "chdir to cwd"}, gist: "permission denied",
		hint: "Make the command executable and the workingDir open to the container's user, and redeploy. A file with capabilities needs them in the securityContext too",
	}},

	ProbeFailed: {{
		name: "Injected", blame: BlameUnknown, test: inInjected,
		hint: "{injected}. It may be starved of CPU, or cut off from its control plane. {read output}",
	}, {
		name: "Startup", blame: BlameUnknown, words: []string{"startup probe"},
		hint: longerStartup,
	}},

	HookFailed: {{
		name: "Injected", blame: BlameCluster, test: inInjected,
		hint: "{injected}. A proxy's postStart hook waits for the proxy, so check that it can reach its control plane",
	}},

	ImagePullFailed: {{
		name: "DiskFull", blame: BlameNode, words: []string{"no space left on device", "disk quota exceeded"}, gist: "the node's disk is full",
		hint: freeDisk,
	}, {
		name: "KubeletThrottled", blame: BlameNode, words: []string{"qps exceeded"}, gist: "rate limited",
		hint: "The kubelet on {node} limits its own pulls, and retries by itself. If that is too slow, raise its registryPullQPS and registryBurst",
	}, {
		name: "RateLimited", blame: BlameCluster, words: []string{"toomanyrequests", "too many requests", "rate limit", "quota exceeded"}, gist: "rate limited",
		hint: "The registry's rate limit is reached, and the kubelet retries by itself. Log in with imagePullSecrets for a higher limit, or pull through a mirror",
	}, {
		name: "Untrusted", blame: BlameNode, words: []string{"x509:"}, gist: "certificate not trusted",
		hint: "The runtime on {node} does not trust the registry's TLS certificate. Add its CA certificate to the nodes, or renew it; Knative's own trust settings do not reach them",
	}, {
		name: "PlainHTTP", blame: BlameNode, words: []string{"http response to https client"},
		hint: "The registry speaks plain HTTP. Give it TLS, or list it as insecure in the runtime's registry settings on {node}; Knative's own settings do not reach them",
	}, {
		name: "RuntimeDown", blame: BlameNode, words: []string{".sock: connect", "error reading from server"},
		hint: "The container runtime on {node} is down or has restarted. The kubelet retries; if that lasts, read the runtime's log and cordon the node",
	}, {
		name: "RegistryUnreachable", blame: BlameCluster, gist: "registry unreachable",
		words: []string{"no such host", "i/o timeout", "connection refused", "connection reset", "no route to host", "network is unreachable", "handshake timeout", "client.timeout", "server misbehaving", "name resolution", "proxyconnect", "dial tcp", "failed to do request", "pinging container registry*: get \""},
		hint:  "Check that {node} can resolve and reach the registry: its DNS, proxy and firewall, and the host in the image's name. The kubelet retries by itself",
	}, {
		name: "RegistryDown", blame: BlameCluster, gist: "registry unavailable",
		words: []string{"registryunavailable", "internal server error", "bad gateway", "service unavailable", "gateway time"},
		hint:  "The registry is failing. The kubelet retries by itself; check the registry's status, or pull through a mirror",
	}, {
		name: "TimedOut", blame: BlameNode, words: []string{"context deadline exceeded", "context canceled", "unexpected eof"}, gist: "the pull was cut short",
		hint: "The pull timed out on {node}. Check its network and disk, raise the runtime's pull timeout or the kubelet's runtimeRequestTimeout, or make the image smaller",
	}, {
		name: "StoreDamaged", blame: BlameNode, words: []string{"imageinspecterror", "unexpected commit", "input/output error", "read-only file system", "layer not known", "reader from content store", "content digest*not found", "snapshot*does not exist", "snapshot*already exists"},
		hint: "The runtime on {node} cannot read or write its images. Check its disk, remove the image there with crictl, and cordon the node meanwhile",
	}, {
		name: "ModelImage", blame: BlameWorkload, containers: []string{"modelcar", "modelcar-init"},
		hint: "KServe adds {container} to pull the model. Check the InferenceService's oci:// storageUri, and its imagePullSecrets",
	}, {
		name: "Injected", blame: BlameCluster, test: inInjected,
		hint: "{injected}. Correct its image there, or give the pod access to that registry",
	}, {
		name: "InvalidName", blame: BlameWorkload, words: []string{"invalidimagename"}, gist: "invalid name",
		hint: "Correct {image} and redeploy: a name is in lower case, with no scheme and no variable left in it",
	}, {
		name: "ShortName", blame: BlameWorkload, words: []string{"short name mode is enforcing", "short-name"},
		hint: "The runtime on {node} does not guess the registry. Give the image its full name, such as docker.io/library/nginx, and redeploy",
	}, {
		name: "NeverPull", blame: BlameWorkload, words: []string{"errimageneverpull"}, gist: "not on the node, and the pull policy is Never",
		hint: "Load the image onto {node}, or change the imagePullPolicy and redeploy",
	}, {
		name: "Unsigned", blame: BlameWorkload, words: []string{"signaturevalidationfailed", "source image rejected"}, gist: "signature rejected",
		hint: "Sign the image with a key that the node's signature policy trusts, or have that policy changed",
	}, {
		name: "WrongPlatform", blame: BlameWorkload, words: []string{"no match for platform", "no matching manifest", "no image found in*for architecture"}, gist: "not built for the node's platform",
		hint: rebuildImage,
	}, {
		name: "BadFormat", blame: BlameWorkload, words: []string{"schema 1", "schema1", "manifest.v1+prettyjws", "unsupported media type", "max depth exceeded", "lchown*invalid argument"},
		hint: "The runtime cannot use the image's format, or the user IDs of its files. Build and push it again with a current tool, and redeploy",
	}, {
		name: "AccessDenied", blame: BlameWorkload, gist: "access denied",
		words: []string{"unauthorized", "forbidden", "denied", "failed to authorize", "no basic auth", "authentication required"},
		hint:  "Give the service or its service account imagePullSecrets with valid credentials for the registry, and check {image}: many registries deny an image that does not exist",
	}, {
		name: "NotFound", blame: BlameWorkload, words: []string{"not found", "manifest unknown", "name unknown"}, gist: "not found",
		hint: "Check {image}, and that it was pushed and not deleted since: Knative pins a container to the digest that its tag had at first. Then redeploy",
	}, {
		name: tagUnresolved, blame: BlameUnknown, test: noDigest, fact: "Knative cannot resolve the image's tag{detail}",
		hint: "Knative's controller asks the registry itself, before any node does. Check the image's name, and that the controller can reach the registry and trusts its certificate. " +
			"Or give the image by digest, or list the registry under registries-skipping-tag-resolving in config-deployment. Then redeploy",
	}},

	ConfigMissing: {{
		name: cacheTimeout, blame: BlameCluster,
		words: []string{"failed to sync*cache", "no relationship found between node", "services have not yet been read", "dial tcp"},
		hint:  awaitCache,
	}, {
		name: "SubPath", blame: BlameWorkload, words: []string{"subpath for volume", "subpath directory"},
		hint: "Check the subPath of the container's volumeMounts: it must exist in the volume, or the volume must be writable. If it is right, check that the volume's mount on {node} is not stale",
	}, {
		name: "Injected", blame: BlameCluster, test: inInjected,
		hint: "{injected}. Create the Secret, ConfigMap or key that it needs in the revision's namespace, or correct the reference there",
	}},

	Unschedulable: {{
		name: "ClaimInUse", blame: BlameWorkload, words: []string{"readwriteoncepod"},
		hint: "Another pod holds the ReadWriteOncePod claim, perhaps one of an older revision. Use a ReadWriteMany or ReadOnlyMany volume",
	}, {
		name: "ClaimUnbound", blame: BlameWorkload, words: []string{"persistentvolumeclaim", "available persistent volumes to bind"},
		hint: "Create the PersistentVolumeClaim: a new node does not help. If it exists, often its StorageClass does not. See why it is not bound{with claims}",
	}, {
		name: "VolumeElsewhere", blame: BlameCluster, words: []string{"volume node affinity conflict", "persistentvolume's node affinity", "no available volume zone"},
		hint: "The volume is bound to a zone or node where the pod cannot run. Add a node in that zone, or use a StorageClass with volumeBindingMode WaitForFirstConsumer",
	}, {
		name: "NoGPU", blame: BlameCluster, words: []string{"insufficient nvidia.com/", "insufficient amd.com/", "insufficient gpu.intel.com/", "insufficient google.com/tpu", "insufficient aws.amazon.com/neuron", "cannot allocate all claims", "resourceclaim"},
		hint: "Add nodes with the GPU or wait for the cluster autoscaler, and check that the device plugin runs on them, and any ResourceClaim. An older revision may still hold the GPUs",
	}, {
		name: "Full", blame: BlameCluster, words: []string{"insufficient "},
		hint: "Add nodes or wait for the cluster autoscaler, or lower the revision's requests. The nodes that suit the pod have no room for it",
	}, {
		name: "NoPodSlots", blame: BlameCluster, words: []string{"too many pods"},
		hint: "The nodes run as many pods as they may, so lower requests do not help. Add nodes or wait for the cluster autoscaler, or raise the kubelet's maxPods",
	}, {
		name: "NoVolumeRoom", blame: BlameCluster, words: []string{"max volume count", "enough free storage"},
		hint: "The nodes can attach no more volumes, or lack the storage for a new one. Add nodes or storage, or wait for the cluster autoscaler",
	}, {
		name: "NodesUnfit", blame: BlameNode, words: []string{"{node.kubernetes.io/", "{node.cloudprovider.kubernetes.io/", "{node.cilium.io/", "/revision-guard:"},
		hint: "Nodes are tainted as not ready, unreachable, under pressure or quarantined. Mend or replace them; a toleration is no cure. Find out why with: kubectl describe nodes",
	}, {
		name: "Spread", blame: BlameWorkload, words: []string{"pod affinity", "anti-affinity", "topology spread", "free ports"},
		hint: "Relax the revision's pod affinity, anti-affinity, topologySpreadConstraints or host ports and redeploy, or add nodes that meet them",
	}, {
		name: "NoNodeSelected", blame: BlameWorkload, words: []string{"node affinity", "node selector"},
		hint: "Check the revision's nodeSelector, node affinity and tolerations against the nodes' labels and taints. If they name a node pool that is at zero, wait for the cluster autoscaler",
	}, {
		name: "UnnamedTaint", blame: BlameUnknown, words: []string{"untolerated taint(s)"},
		hint: "Mend nodes that are not ready, under pressure or quarantined. For a pool's own taint, add a toleration (Knative's feature kubernetes.podspec-tolerations) and redeploy. Find the taints with: kubectl describe nodes",
	}, {
		name: "NodesChanging", blame: BlameCluster, words: []string{"{tobedeletedbyclusterautoscaler", "{karpenter.sh/"},
		hint: "The cluster autoscaler is adding or removing the nodes. Wait for it, and read its log if that lasts; a toleration is no cure",
	}, {
		name: "Untolerated", blame: BlameWorkload, words: []string{"untolerated taint"},
		hint: "Add a toleration for the nodes' taint (Knative's feature kubernetes.podspec-tolerations) and redeploy, or add nodes that do not have it",
	}},

	NodesCordoned: {{
		name: "OthersFull", blame: BlameCluster, words: []string{"insufficient ", "too many pods"},
		hint: uncordon + ". The other nodes are full, so else add nodes or lower the revision's requests" + listCordoned,
	}, {
		name: "OthersExcluded", blame: BlameCluster, words: []string{"didn't match", "affinity conflict"},
		hint: uncordon + ". If those are not the nodes that the pod needs, check its nodeSelector, its affinity and its volumes' zones" + listCordoned,
	}},

	PodCreationRefused: {{
		name: "WebhookDown", blame: BlameCluster, words: []string{"failed calling webhook", "failed calling admission webhook"},
		hint: "An admission webhook does not answer. Check its pods, its Service and its certificate, or remove its configuration if it was uninstalled. The pods then come by themselves",
	}, {
		name: "QuotaExceeded", blame: BlameCluster, words: []string{"exceeded quota", "insufficient quota"},
		hint: "Raise the namespace's ResourceQuota, or lower the revision's requests, limits or scale. Knative's queue-proxy and the pods of older revisions count too",
	}, {
		name: "QuotaNeedsSidecarLimits", blame: BlameWorkload, words: []string{"must specify*queue-proxy"},
		hint: "The ResourceQuota needs requests and limits on every container. Give Knative's queue-proxy its own with the annotations queue.sidecar.serving.knative.dev/*-resource-limit and -request, in config-deployment, or with a LimitRange",
	}, {
		name: "QuotaNeedsLimits", blame: BlameWorkload, words: []string{"failed quota*must specify"},
		hint: "The ResourceQuota needs requests and limits on every container. Set those that it names in resources and redeploy, or add a LimitRange with defaults; Knative's queue-proxy gets its own from config-deployment",
	}, {
		name: "LimitRange", blame: BlameWorkload, words: []string{"usage per container", "usage per pod", "limit to request ratio"},
		hint: "Bring the requests and limits within the namespace's LimitRange and redeploy. It also applies to Knative's queue-proxy, whose own are in config-deployment",
	}, {
		name: "MeshNeedsPrivilege", blame: BlameCluster, words: []string{"violates podsecurity*\"istio-init\"", "violates podsecurity*\"linkerd-init\""},
		hint: "Pod Security refuses the mesh's init container (istio-init or linkerd-init), which the service's securityContext cannot change. Use the mesh's CNI plugin, or lower the namespace's level",
	}, {
		name: "SecurityContextConstraints", blame: BlameWorkload, words: []string{"security context constraint"},
		hint: "Remove what OpenShift refuses from the securityContext, mostly a fixed runAsUser or fsGroup, and redeploy. Or have the service account granted an SCC that allows it",
	}, {
		name: "PodSecurity", blame: BlameWorkload, words: []string{"violates podsecurity"},
		hint: "Set the securityContext that the namespace's Pod Security rules ask for and redeploy. Knative's secure-pod-defaults, in config-features, sets most of it. If queue-proxy is named, turn that on or upgrade Knative: the service cannot change it",
	}, {
		name: "ServiceAccountMissing", blame: BlameWorkload, words: []string{"error looking up service account", "serviceaccount*not found"},
		hint: "Create the ServiceAccount in the revision's namespace, or correct serviceAccountName and redeploy",
	}, {
		name: "ClassMissing", blame: BlameWorkload, words: []string{"no priorityclass with name", "runtimeclass*not found"},
		hint: "Correct priorityClassName or runtimeClassName and redeploy, or have the PriorityClass or RuntimeClass created",
	}, {
		name: "NamespaceEnding", blame: BlameNone, words: []string{"because it is being terminated"},
		hint: "Nothing needs fixing: the namespace is being deleted",
	}, {
		name: "PolicyDenied", blame: BlameWorkload, words: []string{"denied the request", "denied request", "node label selector"},
		hint: "Change the revision to satisfy the admission policy and redeploy, or ask its owner for an exception. It also judges the containers that are added, such as Knative's queue-proxy",
	}, {
		name: "Invalid", blame: BlameWorkload, words: []string{" is invalid: "},
		hint: "Correct the field and redeploy. If it is not in your YAML, it comes from a LimitRange's defaults or a webhook",
	}},

	VolumeUnavailable: {{
		name: "SourceMissing", blame: BlameWorkload,
		words: []string{"secret \"*\" not found", "secrets \"*\" not found", "configmap \"*\" not found", "configmaps \"*\" not found", "references non-existent", "secretproviderclass*not found"},
		hint:  "Create the missing Secret, ConfigMap or key in the revision's namespace, and the pod starts by itself; or correct the volume and redeploy",
	}, {
		name: "InUse", blame: BlameWorkload, words: []string{"multi-attach error", "is already being used by", "volumeinuse"},
		hint: "A ReadWriteOnce volume is attached to another node, perhaps for an older revision's pod. Stop that pod, or use a ReadWriteMany or ReadOnlyMany volume: Knative runs old and new pods side by side",
	}, {
		name: "HostPath", blame: BlameWorkload, words: []string{"hostpath type check failed"},
		hint: "The hostPath does not exist on {node}, or is of another type. Correct the volume and redeploy, or select nodes that have it",
	}, {
		name: "DriverMissing", blame: BlameNode, words: []string{"not found in the list of registered csi drivers", "does not contain driver", "csi.sock", "bad option; for several filesystems", "unknown filesystem type"},
		hint: "The CSI driver or the mount helper, such as mount.nfs, is missing or down on {node}. Check the driver's pod there, or install the helper",
	}, {
		name: "DiskFull", blame: BlameNode, words: []string{"no space left on device"},
		hint: freeDisk,
	}, {
		name: cacheTimeout, blame: BlameCluster, words: []string{"failed to sync*cache", "no relationship found between node", "failed to fetch token", "\" not registered"},
		hint: awaitCache,
	}, {
		name: "AccessDenied", blame: BlameUnknown, words: []string{"access denied", "accessdenied", "permission denied", "permissiondenied", "unauthorized", "unauthenticated", "not authorized", "iam role"},
		hint: "The storage refuses access. Check the credentials or identity that the volume uses, and the export or bucket's permissions",
	}, {
		name: "FileSystemDamaged", blame: BlameCluster, words: []string{"'fsck' found errors", "structure needs cleaning", "can't read superblock"},
		hint: "The volume's file system is damaged. Take a snapshot of it, then repair it with fsck or xfs_repair, or restore it",
	}, {
		name: "AttachLimit", blame: BlameNode, words: []string{"attachment limit exceeded", "attachmentlimitexceeded", "maximum number of data disks", "maximum_persistent_disks"},
		hint: "No more volumes can be attached to {node}, though its CSI driver offers more. Correct the driver's limit, or cordon the node; a new pod on another node works",
	}, {
		name: "NoFUSESidecar", blame: BlameWorkload, words: []string{"failed to find the sidecar container"},
		hint: "The Cloud Storage FUSE driver needs its sidecar. Give the revision the annotation gke-gcsfuse/volumes with the value true, and redeploy",
	}, {
		name: "BadVolume", blame: BlameWorkload, words: []string{"code = invalidargument", "code = notfound", "reason given by server: no such file"},
		hint: "The storage does not know the volume, or refuses its settings. Check the name of the disk, bucket or export, and the attributes, in the volume or its PersistentVolume",
	}, {
		name: "StorageFailing", blame: BlameCluster, words: []string{"attachvolume.attach failed", "mount failed", "mountdevice failed", "rpc error"},
		hint: "Check the storage system, such as the NFS server, and any CSI driver, and that no firewall keeps {node} from it. The kubelet retries by itself",
	}},

	SandboxFailed: {{
		name: "NoAddress", blame: BlameNode,
		words: []string{"failed to assign an ip", "no ip addresses available", "no ips available", "no more free", "range is full", "no ips currently available", "not enough ips", "assigned 0 out of", "no available ip", "insufficientfreeaddresses", "no available addresses", "could not allocate ip in range", "cidr ranges are exhausted"},
		hint:  "The network plugin (CNI) has no IP address left for the pod. Enlarge the subnet or the pod range of {node}, or look there for leaked addresses",
	}, cgroupsExhausted, {
		name: "DiskFull", blame: BlameNode, words: []string{"no space left on device"},
		hint: freeDisk + ". If the disk has room, the kernel is out of mounts",
	}, {
		name: "RuntimeMissing", blame: BlameNode, words: []string{"no runtime for", "runtimehandler*not supported", "failed to find runtime handler"},
		hint: "The runtime on {node} lacks the handler of the pod's RuntimeClass. Install it there, or give the RuntimeClass a nodeSelector, or correct runtimeClassName",
	}, memoryTooLow, {
		name: "NetworkMissing", blame: BlameWorkload, words: []string{"cannot find a network-attachment-definition"},
		hint: "Create the NetworkAttachmentDefinition, or correct the annotation k8s.v1.cni.cncf.io/networks and redeploy",
	}, {
		name: "PauseImage", blame: BlameNode, words: []string{"sandbox image", "image*/pause", "docker://*/pause"},
		hint: "The runtime on {node} cannot get its pause image. Check its sandbox_image setting, and that the node can reach that registry",
	}, {
		name: "NetworkPlugin", blame: BlameNode, words: []string{"cni", "network for", "network is not ready", "pod network"},
		hint: "Check the pod and the configuration of the network plugin (CNI) on {node}, and cordon the node if that lasts",
	}, runtimeStalled, nodeExhausted, runtimeBroken, badSysctl, initDied, {
		name: sandboxChanged, blame: BlameNode, words: []string{"pod sandbox changed"},
		fact: "{containers} restarted {times} because the pod's sandbox changed{on nodes}{detail}",
		hint: "The pod's sandbox keeps dying on {node}, and takes the containers with it. Check that the kubelet and the runtime use the same cgroup driver (SystemdCgroup in containerd), and whether the runtime restarts",
	}},

	NeverReady: {{
		name: pastDeadline, blame: BlameUnknown, test: deadlinePassed, fact: "the progress deadline passed before a pod turned Ready{detail}",
		hint: "If the image or a model needs longer to download and load, raise the annotation serving.knative.dev/progress-deadline (progressDeadlineSeconds in a plain Deployment) and redeploy. " +
			"Otherwise check that the program listens on $PORT, and its readinessProbe. See how far it got{with events}",
	}, {
		name: "NoAnswer", blame: BlameWorkload, containers: []string{queueProxy},
		hint: "Check that the program listens on the port in $PORT, or set containerPort to the one that it uses, and check its readinessProbe. If it is still loading, give it a startupProbe or a longer serving.knative.dev/progress-deadline",
	}, {
		name: "Injected", blame: BlameCluster, test: inInjected,
		hint: "{injected}. Check that it can reach its control plane",
	}},
}
