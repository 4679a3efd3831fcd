package main

import (
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

// keepWatching runs the reflector that is inside every informer.
func keepWatching(client *rest.RESTClient, selector string) {
	source := cache.NewFilteredListWatchFromClient(client, "configmaps", namespace,
		func(options *metav1.ListOptions) { options.LabelSelector = selector })
	startWatch := source.WatchFunc
	source.WatchFunc = func(options metav1.ListOptions) (watch.Interface, error) {
		started, err := startWatch(options)
		emit(event{Kind: "watch started", Error: describe(err)})
		if err != nil {
			return nil, err
		}
		return &reportedWatch{Interface: started}, nil
	}
	store := reportedStore{cache.NewStore(cache.MetaNamespaceKeyFunc)}
	cache.NewReflector(source, &corev1.ConfigMap{}, store, 0).Run(wait.NeverStop)
}

type reportedWatch struct {
	watch.Interface
	ended sync.Once
}

// The reflector stops every watch that ends, whatever the cause.
func (w *reportedWatch) Stop() {
	w.ended.Do(func() { emit(event{Kind: "watch ended"}) })
	w.Interface.Stop()
}

type reportedStore struct{ cache.Store }

func (s reportedStore) Add(object any) error {
	emit(event{Kind: "watch event"})
	return s.Store.Add(object)
}

func (s reportedStore) Update(object any) error {
	emit(event{Kind: "watch event"})
	return s.Store.Update(object)
}

// The reflector calls Replace after each full list.
func (s reportedStore) Replace(objects []any, resourceVersion string) error {
	emit(event{Kind: "list"})
	return s.Store.Replace(objects, resourceVersion)
}
