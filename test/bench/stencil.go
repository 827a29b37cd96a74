package main

import (
	"bytes"
	"fmt"
)

// A mark is a text in an object that each copy replaces with a number of the same length.
type mark struct {
	text, format string
	// every is how many pods share a number.
	every int
}

const (
	podsPerRevision, podsPerNode, podsPerNamespace = 10, 30, 1000

	namespaceMark, serviceMark, uidMark = "team-NSN", "app-SVCSV", "UIDUIDUI"
	podMark, nodeMark                   = "PODPOD", "ip-NODE"
)

var marks = []mark{
	{namespaceMark, "team-%03d", podsPerNamespace},
	{serviceMark, "svc-%05d", podsPerRevision},
	{uidMark, "%08x", podsPerRevision},
	{podMark, "%06d", 1},
	{nodeMark, "ip-%04d", podsPerNode},
}

// stencil is an encoded object. No copy changes its length, so even protobuf is encoded only once.
type stencil struct {
	encoded []byte
	places  map[mark][]int
}

func newStencil(encoded []byte) stencil {
	s := stencil{encoded, map[mark][]int{}}
	for _, m := range marks {
		for at := range encoded {
			if bytes.HasPrefix(encoded[at:], []byte(m.text)) {
				s.places[m] = append(s.places[m], at)
			}
		}
	}
	return s
}

// appendCopy appends the copy that belongs with the nth pod.
func (s stencil) appendCopy(to []byte, pod int) []byte {
	start := len(to)
	to = append(to, s.encoded...)
	for m, places := range s.places {
		text := fmt.Sprintf(m.format, pod/m.every)
		for _, at := range places {
			copy(to[start+at:], text)
		}
	}
	return to
}
