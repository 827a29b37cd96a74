package failure

import "path"

const queueProxy = "queue-proxy"

// injector is software that adds containers to a pod. The service's own YAML does not describe them.
type injector struct {
	name       string
	containers []string
	// place is where the containers are configured.
	place string
	// memory and storage are the settings for their limits, where place is not enough.
	memory, storage string
}

var injectors = []injector{{
	name: "Knative", containers: []string{queueProxy},
	place:   "Knative's ConfigMap config-deployment",
	memory:  "the annotation queue.sidecar.serving.knative.dev/memory-resource-limit",
	storage: "the annotation queue.sidecar.serving.knative.dev/ephemeral-storage-resource-limit",
}, {
	name: "KServe", containers: []string{"storage-initializer"},
	place: "the ClusterStorageContainer, or storageInitializer in KServe's ConfigMap inferenceservice-config",
}, {
	name: "KServe", containers: []string{"modelcar", "modelcar-init"},
	place:  "the InferenceService's storageUri, and storageInitializer in KServe's ConfigMap inferenceservice-config",
	memory: "memoryModelcar in KServe's ConfigMap inferenceservice-config",
}, {
	name: "Istio", containers: []string{"istio-proxy", "istio-init", "istio-validation"},
	place:  "the annotations sidecar.istio.io/* and the ConfigMap istio-sidecar-injector",
	memory: "the annotation sidecar.istio.io/proxyMemoryLimit",
}, {
	name: "Linkerd", containers: []string{"linkerd-proxy", "linkerd-init", "linkerd-network-validator"},
	place:   "the annotations config.linkerd.io/* and Linkerd's Helm values",
	memory:  "the annotation config.linkerd.io/proxy-memory-limit",
	storage: "the annotation config.linkerd.io/proxy-ephemeral-storage-limit",
}, {
	name: "Dapr", containers: []string{"daprd"},
	place:  "the annotations dapr.io/*",
	memory: "the annotation dapr.io/sidecar-memory-limit",
}, {
	name: "Vault", containers: []string{"vault-agent", "vault-agent-init"},
	place:   "the annotations vault.hashicorp.com/*",
	memory:  "the annotation vault.hashicorp.com/agent-limits-mem",
	storage: "the annotation vault.hashicorp.com/agent-limits-ephemeral",
}, {
	name: "GKE", containers: []string{"gke-gcsfuse-sidecar"},
	place:   "the annotations gke-gcsfuse/*",
	memory:  "the annotation gke-gcsfuse/memory-limit",
	storage: "the annotation gke-gcsfuse/ephemeral-storage-limit",
}, {
	name: "OpenTelemetry", containers: []string{"otc-container", "opentelemetry-auto-instrumentation*"},
	place: "the OpenTelemetryCollector or Instrumentation resource",
}}

// injectorOf goes by the name alone, since a pod does not say who added a container. It is empty for
// one of the service's own.
func injectorOf(container string) injector {
	for _, by := range injectors {
		for _, pattern := range by.containers {
			if matches, _ := path.Match(pattern, container); matches {
				return by
			}
		}
	}
	return injector{}
}

func isInjected(container string) bool { return injectorOf(container).name != "" }
