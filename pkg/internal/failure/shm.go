package failure

import "regexp"

var (
	// sharedMemory is how programs name it, or a call that uses it. PyTorch names only its own file there.
	sharedMemory = `(?:/dev/shm|shared[ _]?memory|\bshm(?:\b|_|utils)|semlock|sem_open|</torch_)`
	noRoom       = `(?:no space left|enospc|bus error|sigbus)`

	sharedMemoryError = regexp.MustCompile(
		sharedMemory + `.*` + noRoom + `|` + noRoom + `.*` + sharedMemory +
			// A stack trace has the call just above an error that names no file.
			`|` + sharedMemory + `.*(?:\n.*){1,4}no space left on device\s*(?:\n|$)` +
			`|(?:error while (?:creating|attaching to)|(?:failed|unable) to (?:extend|increase|allocate|initialize|write to)|insufficient|not enough|are out of).{0,30}` + sharedMemory)
)

// lacksSharedMemory reads output in lower case. The kernel words a full /dev/shm as a full disk.
func lacksSharedMemory(output string) bool { return sharedMemoryError.MatchString(output) }
