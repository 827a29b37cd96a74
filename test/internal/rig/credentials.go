package rig

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
	networking "knative.dev/networking/pkg/client/clientset/versioned"
	"knative.dev/pkg/ptr"
	serving "knative.dev/serving/pkg/client/clientset/versioned"
)

const (
	apiServerAddress = gatewayIP + ":6443"

	certFile       = "gateway.crt"
	keyFile        = "gateway.key"
	signingKeyFile = "service-accounts.key"
	tokenFile      = "tokens.csv"
)

func (r *Rig) statePath(name string) string {
	return filepath.Join(r.stateDir, name)
}

// writeCredentials makes this run's keys, its administrator and that user's clients.
func (r *Rig) writeCredentials(context.Context) error {
	certificate, key, err := cert.GenerateSelfSignedCertKey(gatewayIP, nil, nil)
	if err != nil {
		return err
	}
	signingKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return err
	}
	token := rand.Text()
	for name, content := range map[string][]byte{
		certFile:       certificate,
		keyFile:        key,
		signingKeyFile: signingKey,
		tokenFile:      []byte(token + ",admin,admin,system:masters\n"),
	} {
		if err := os.WriteFile(r.statePath(name), content, 0o600); err != nil {
			return err
		}
	}
	if r.Kubeconfig, err = r.writeKubeconfig(apiServerAddress, token, metav1.NamespaceDefault); err != nil {
		return err
	}
	if r.RESTConfig, err = clientcmd.BuildConfigFromFlags("", r.Kubeconfig); err != nil {
		return err
	}
	r.RESTConfig.QPS = -1
	r.RESTConfig.WarningHandler = rest.NoWarnings{}

	var errs [3]error
	r.Kube, errs[0] = kubernetes.NewForConfig(r.RESTConfig)
	r.Serving, errs[1] = serving.NewForConfig(r.RESTConfig)
	r.Networking, errs[2] = networking.NewForConfig(r.RESTConfig)
	return errors.Join(errs[:]...)
}

func (r *Rig) writeKubeconfig(address, token, namespace string) (string, error) {
	const name = "rig"
	path := r.statePath("kubeconfig-" + rand.Text())
	return path, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: "https://" + address, CertificateAuthority: r.statePath(certFile)}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name, Namespace: namespace}},
		CurrentContext: name,
	}, path)
}

func (r *Rig) serviceAccountKubeconfig(ctx context.Context, address, namespace, name string) (string, error) {
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: ptr.Int64(24 * 60 * 60)}}
	granted, err := r.Kube.CoreV1().ServiceAccounts(namespace).CreateToken(ctx, name, request, metav1.CreateOptions{})
	if err != nil {
		return "", err
	}
	return r.writeKubeconfig(address, granted.Status.Token, namespace)
}
