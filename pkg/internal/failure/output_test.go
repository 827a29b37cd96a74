package failure

import "testing"

func TestOutOfInotify(t *testing.T) {
	for message, want := range map[string]bool{
		"failed to create fsnotify watcher: too many open files":                         true,
		"Error: ENOSPC: System limit for number of file watchers reached, watch '/srv'":  true,
		"OSError: [Errno 28] inotify watch limit reached":                                true,
		"The configured user limit (128) on the number of inotify instances was reached": true,
		"  File \"inotify.py\", line 9\nOSError: [Errno 24] Too many open files":         true,
		"inotify_add_watch(\"/srv\") failed: ENOSPC":                                     true,
		"Error: ENOSPC: no space left on device, watch '/srv'":                           true,
		"Error: EMFILE: too many open files, watch '/srv'":                               true,
		"failed to watch file \"/var/log/0.log\": no space left on device":               true,
		"failed to add watch on \"/etc/app\": no space left on device":                   true,
		"Failed to allocate directory watch: Too many open files":                        true,
		"OS file watch limit reached":                                                    true,
		"write /data/watch/db: no space left on device":                                  false,
		"failed to watch *v1.Pod: forbidden\naccept tcp: too many open files":            false,
		"watching config with fsnotify\nfatal: no space left on device":                  false,
		"fsnotify: reloading: write /data/db: no space left on device":                   false,
		"failed to watch *v1.Pod: dial tcp: socket: too many open files":                 false,
		"write /data/db: no space left on device":                                        false,
		"accept tcp: too many open files":                                                false,
		"watching config with fsnotify\nrate limit reached":                              false,
	} {
		if got := outOfInotify(message); got != want {
			t.Errorf("outOfInotify(%q) = %t", message, got)
		}
	}
}
