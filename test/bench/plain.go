package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
	"knative.dev/serving/pkg/apis/serving"
	"knative.dev/serving/pkg/client/clientset/versioned"
	servinginformers "knative.dev/serving/pkg/client/informers/externalversions"

	"revisionguard.dev/revision-guard/test/internal/rig"
)

const plainFlag = "plain-informers"

// plainPeak runs this program again as nothing but informers, and gives its peak resident memory.
func plainPeak(s *rig.SerialScenario, wantPods int) (peak byteCount) {
	awaitPlanted(s)
	self, err := os.Executable()
	s.Must(err)
	plain := exec.Command(self, "-"+plainFlag, s.Kubeconfig)
	plain.Env, plain.Stderr = []string{}, os.Stderr
	out, err := plain.Output()
	s.Must(err)
	var pods int
	_, err = fmt.Sscan(string(out), &pods, &peak)
	s.Must(err)
	if pods != wantPods {
		s.Must(fmt.Errorf("the plain informers hold %d pods, not %d", pods, wantPods))
	}
	return peak
}

// runPlainInformers syncs the generated informers of all that the guard watches, with the same
// selector. It prints their number of pods, and its peak resident memory.
func runPlainInformers(kubeconfig string) error {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return err
	}
	kube := informers.NewSharedInformerFactoryWithOptions(kubernetes.NewForConfigOrDie(config), 0,
		informers.WithTweakListOptions(func(options *metav1.ListOptions) { options.LabelSelector = serving.RevisionUID }))
	knative := servinginformers.NewSharedInformerFactory(versioned.NewForConfigOrDie(config), 0)
	pods := kube.Core().V1().Pods().Informer()
	synced := []cache.InformerSynced{
		pods.HasSynced,
		kube.Apps().V1().Deployments().Informer().HasSynced,
		kube.Autoscaling().V2().HorizontalPodAutoscalers().Informer().HasSynced,
		knative.Serving().V1().Revisions().Informer().HasSynced,
		knative.Serving().V1().Routes().Informer().HasSynced,
		knative.Autoscaling().V1alpha1().PodAutoscalers().Informer().HasSynced,
	}

	ctx, cancel := context.WithTimeout(context.Background(), 2*rig.Patience)
	defer cancel()
	kube.Start(ctx.Done())
	knative.Start(ctx.Done())
	if !cache.WaitForCacheSync(ctx.Done(), synced...) {
		return errors.New("the plain informers did not sync")
	}
	peak, err := peakResident(os.Getpid())
	fmt.Println(len(pods.GetStore().ListKeys()), int64(peak))
	return err
}
