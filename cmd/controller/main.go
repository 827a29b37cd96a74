// The controller is Revision Guard's one server.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"

	"k8s.io/client-go/kubernetes"
	"knative.dev/pkg/injection"
	"knative.dev/pkg/injection/sharedmain"
	"knative.dev/pkg/signals"
	"knative.dev/pkg/system"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
	"revisionguard.dev/revision-guard/pkg/cli"
	"revisionguard.dev/revision-guard/pkg/reconciler/node"
	"revisionguard.dev/revision-guard/pkg/reconciler/revision"
	"revisionguard.dev/revision-guard/pkg/webhook"
)

// The default of 5 requests a second would make the holds of many storms queue up.
const defaultQPS, defaultBurst = 200, 600

// version is set by the linker.
var version = "devel"

func main() {
	// The Helm chart's uninstall hook runs the plugin, and has only this image.
	if len(os.Args) > 1 && os.Args[1] == "plugin" {
		if cli.NewCommand(os.Args[1:], version).Execute() != nil {
			os.Exit(1)
		}
		return
	}

	flag.BoolFunc("version", "Print the version and exit.", func(string) error {
		fmt.Println(guard.Component, version)
		os.Exit(0)
		return nil
	})
	ctx, cfg := signals.NewContext(), injection.ParseAndGetRESTConfigOrDie()
	if cfg.QPS == 0 {
		cfg.QPS = defaultQPS
	}
	if cfg.Burst == 0 {
		cfg.Burst = defaultBurst
	}
	cfg.UserAgent = guard.Component + "/" + version

	log.Print("Starting ", guard.Component, " ", version)
	if err := preflight(ctx, kubernetes.NewForConfigOrDie(cfg), system.Namespace()); err != nil {
		log.Fatal(err)
	}
	revision.LimitWrites(cfg)
	sharedmain.MainWithConfig(ctx, guard.Component, cfg, node.Beside(webhook.Beside(revision.NewController)))
}
