// Package kube owns rangectl's objects in a Kubernetes namespace: a Pod for each range, and a Job for each lease.
package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	batch "k8s.io/api/batch/v1"
	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/gentype"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/streaming/pkg/httpstream"

	"ranges/rangectl/api"
)

// What the manifests name.
const (
	StorePod     = "rangectl-store-0"
	templateName = "rangectl"
	container    = "engine"
)

// InstallFix ends the error for something that the manifests should have made.
const InstallFix = "\nFix: apply rangectl's manifests to the namespace, as the manual's page on Kubernetes says"

// Namespace is one namespace of the cluster that the user's kubeconfig selects.
type Namespace struct {
	name       string
	config     *rest.Config
	parameters runtime.ParameterCodec
	pods       *gentype.ClientWithList[*core.Pod, *core.PodList]
	templates  *gentype.Client[*core.PodTemplate]
	jobs       *gentype.Client[*batch.Job]
}

// Open makes no request. It knows only two API groups, where the usual clientset would load them all.
func Open(name string) (*Namespace, error) {
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(clientcmd.NewDefaultClientConfigLoadingRules(), nil)
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		err = errors.New("there is none")
	}
	if err != nil {
		return nil, api.Refusef("read the kubeconfig: %v\nFix: set KUBECONFIG, and check it with: kubectl get pods --namespace %s", err, name)
	}
	scheme := runtime.NewScheme()
	if err := errors.Join(core.AddToScheme(scheme), batch.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	// The API server shares itself out fairly, and knows better than a fixed rate what it can take.
	config.QPS, config.UserAgent, config.WarningHandler = -1, "rangectl", rest.NoWarnings{}
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	client := func(path string, group schema.GroupVersion) *rest.RESTClient {
		own := *config
		own.APIPath, own.GroupVersion = path, &group
		c, failed := rest.RESTClientFor(&own)
		err = errors.Join(err, failed)
		return c
	}
	n := &Namespace{name: name, config: config, parameters: runtime.NewParameterCodec(scheme)}
	cores, batches := client("/api", core.SchemeGroupVersion), client("/apis", batch.SchemeGroupVersion)
	n.pods = gentype.NewClientWithList("pods", cores, n.parameters, name, empty[core.Pod], empty[core.PodList])
	n.templates = gentype.NewClient("podtemplates", cores, n.parameters, name, empty[core.PodTemplate])
	n.jobs = gentype.NewClient("jobs", batches, n.parameters, name, empty[batch.Job])
	return n, err
}

func empty[T any]() *T { return new(T) }

func (n *Namespace) String() string {
	return fmt.Sprintf("the namespace %s of the cluster at %s", n.name, n.config.Host)
}

// explain makes a refusal of what would be refused again.
func (n *Namespace) explain(what string, err error) error {
	switch {
	case err == nil:
		return nil
	case apierrors.IsForbidden(err), apierrors.IsUnauthorized(err):
		return api.Refusef("%s: %v\nFix: use an account that is bound to the role rangectl-user in the namespace %s", what, err, n.name)
	case apierrors.IsInvalid(err), apierrors.IsBadRequest(err):
		return api.Refusef("%s: %v", what, err)
	}
	return fmt.Errorf("%s: %w", what, err)
}

// Exec runs a command in a Pod until it or ctx ends. Its streams go through the API server.
func (n *Namespace) Exec(ctx context.Context, pod string, command []string, stdin io.Reader, stdout, stderr io.Writer) error {
	options := &core.PodExecOptions{Container: container, Command: command, Stdin: true, Stdout: true, Stderr: true}
	url := n.pods.GetClient().Post().Namespace(n.name).Resource("pods").Name(pod).SubResource("exec").VersionedParams(options, n.parameters).URL()
	// SPDY goes straight through to the node, where a WebSocket is translated on the way. Some proxies pass only the latter.
	direct, err := remotecommand.NewSPDYExecutor(n.config, http.MethodPost, url)
	if err != nil {
		return err
	}
	translated, err := remotecommand.NewWebSocketExecutor(n.config, http.MethodGet, url.String())
	if err != nil {
		return err
	}
	executor, err := remotecommand.NewFallbackExecutor(direct, translated, func(err error) bool {
		return httpstream.IsUpgradeFailure(err) || strings.Contains(err.Error(), "unable to upgrade connection") || apierrors.IsBadRequest(err)
	})
	if err == nil {
		err = executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdin: stdin, Stdout: stdout, Stderr: stderr})
	}
	if apierrors.IsBadRequest(err) {
		return err // the Pod is not running
	}
	return n.explain("enter the Pod "+pod, err)
}
