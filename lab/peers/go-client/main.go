// This program uses client-go as a controller does, with writers, a reader and a reflector on one connection.
// It prints what happens to them, and lab/peers/go-client.ts does the measuring.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// A write and a read are due this often, so no gap is measured more finely.
const interval = 100 * time.Millisecond

const (
	namespace   = "default"
	writerLabel = "lab.kubemoor.io/writer"
)

func main() {
	kubeconfig := flag.String("kubeconfig", "", "the kubeconfig")
	name := flag.String("name", "", "the name that this client gives to its ConfigMaps")
	writers := flag.Int("writers", 0, "the most writes that may be in flight")
	readPath := flag.String("read", "", "the path that the reader gets")
	watched := flag.String("watch", "", "the name of the client whose ConfigMaps the reflector follows")
	flag.Parse()

	client, err := newClient(*kubeconfig)
	if err != nil {
		log.Fatal(err)
	}
	go keepWriting(client, *name, *writers)
	go keepReading(client, *readPath)
	keepWatching(client, writerLabel+"="+*watched)
}

// newClient keeps client-go's defaults, except for its limit of five requests a second.
func newClient(kubeconfig string) (*rest.RESTClient, error) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return nil, err
	}
	scheme := runtime.NewScheme()
	if err := corev1.AddToScheme(scheme); err != nil {
		return nil, err
	}
	config.APIPath = "/api"
	config.GroupVersion = &corev1.SchemeGroupVersion
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	config.QPS = -1
	reportConnections(config)
	return rest.RESTClientFor(config)
}

// keepWriting gives each write to an idle writer, as a work queue does. While every writer waits, nothing is written.
func keepWriting(client *rest.RESTClient, name string, writers int) {
	due := make(chan time.Time)
	for writer := 0; writer < writers; writer++ {
		object := fmt.Sprintf("%s-%d", name, writer)
		go func() {
			for at := range due {
				send("write", apply(client, name, object, at))
			}
		}()
	}
	for at := range time.Tick(interval) {
		due <- at
	}
}

// apply creates or changes a ConfigMap. The time makes each write differ from the last, so that it reaches etcd.
func apply(client *rest.RESTClient, name, object string, at time.Time) *rest.Request {
	body := fmt.Sprintf(
		`{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":%q,"labels":{%q:%q}},"data":{"at":"%d"}}`,
		object, writerLabel, name, at.UnixNano())
	return client.Patch(types.ApplyPatchType).Namespace(namespace).Resource("configmaps").Name(object).
		VersionedParams(&metav1.PatchOptions{FieldManager: name}, metav1.ParameterCodec).Body([]byte(body))
}

func keepReading(client *rest.RESTClient, path string) {
	for range time.Tick(interval) {
		send("read", client.Get().AbsPath(path))
	}
}

// send sets no deadline, like most controllers.
func send(kind string, request *rest.Request) {
	startedAt := now()
	err := request.Do(context.Background()).Error()
	emit(event{Kind: kind, StartedAt: startedAt, Error: describe(err)})
}
