package main

import (
	"encoding/json"
	"log"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// An event is printed as one line of JSON. Its times are milliseconds of CLOCK_MONOTONIC, which the lab shares.
type event struct {
	Kind       string   `json:"kind"`
	At         float64  `json:"at"`
	StartedAt  float64  `json:"startedAt,omitempty"`
	Error      string   `json:"error,omitempty"`
	Connection string   `json:"connection,omitempty"`
	Names      []string `json:"names,omitempty"`
}

var printing sync.Mutex

// emit takes the time under the lock, so that the lines are in order.
func emit(e event) {
	printing.Lock()
	defer printing.Unlock()
	e.At = now()
	if err := json.NewEncoder(os.Stdout).Encode(e); err != nil {
		log.Fatal(err)
	}
}

func now() float64 {
	var time unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &time); err != nil {
		log.Fatal(err)
	}
	return float64(time.Nano()) / 1e6
}

func describe(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
