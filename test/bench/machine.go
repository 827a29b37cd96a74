package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"time"

	"revisionguard.dev/revision-guard/test/internal/rig"
)

func describeMachine(cluster *rig.Rig) (string, error) {
	// Arm's kernel names no model.
	model, _ := procField("cpuinfo", "model name")
	memory, memoryErr := procBytes("meminfo", "MemTotal")
	kubernetes, err := cluster.Kube.Discovery().ServerVersion()
	if err := errors.Join(memoryErr, err); err != nil {
		return "", err
	}
	return fmt.Sprintf("Machine: %d cores (%s), %.0f GiB, %s/%s. Kubernetes %s, Knative %s, %s.",
		runtime.NumCPU(), cmp.Or(model, "unknown model"), float64(memory)/(1<<30), runtime.GOOS, runtime.GOARCH,
		kubernetes.GitVersion, cluster.Knative, runtime.Version()), nil
}

func procField(file, name string) (string, error) {
	text, err := os.ReadFile("/proc/" + file)
	if err != nil {
		return "", err
	}
	match := regexp.MustCompile(`(?m)^` + name + `\s*:\s*(.+)$`).FindSubmatch(text)
	if match == nil {
		return "", fmt.Errorf("/proc/%s has no %s", file, name)
	}
	return string(match[1]), nil
}

func procBytes(file, name string) (byteCount, error) {
	text, err := procField(file, name)
	if err != nil {
		return 0, err
	}
	kibibytes, err := strconv.ParseInt(strings.TrimSuffix(text, " kB"), 10, 64)
	return byteCount(kibibytes << 10), err
}

func peakResident(pid int) (byteCount, error) {
	return procBytes(fmt.Sprint(pid, "/status"), "VmHWM")
}

// processorTime is what a process has used so far, in user and kernel mode.
func processorTime(pid int) (time.Duration, error) {
	const tick, utime, stime = 10 * time.Millisecond, 13, 14
	text, err := os.ReadFile(fmt.Sprint("/proc/", pid, "/stat"))
	if err != nil {
		return 0, err
	}
	fields := strings.Fields(string(text))
	user, userErr := strconv.Atoi(fields[utime])
	kernel, kernelErr := strconv.Atoi(fields[stime])
	return time.Duration(user+kernel) * tick, errors.Join(userErr, kernelErr)
}
