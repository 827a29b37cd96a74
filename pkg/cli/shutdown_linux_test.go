package cli

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"revisionguard.dev/revision-guard/pkg/apis/guard"
)

// typeOnATerminal makes a real terminal the standard input.
func (w *world) typeOnATerminal(keys string) {
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	w.must(err)
	w.must(unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	w.must(err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	w.must(err)
	w.t.Cleanup(func() { w.must(terminal.Close()); w.must(keyboard.Close()) })
	_, err = keyboard.WriteString(keys)
	w.must(err)
	w.stdin = terminal
}

func TestShutdownAsksOnlyOnATerminal(t *testing.T) {
	for name, c := range map[string]struct {
		keys, command string
		asks, goesOn  bool
	}{
		"yes":    {" Yes\n", "shutdown", true, true},
		"no":     {"n\n", "shutdown", true, false},
		"Enter":  {"\n", "shutdown", true, false},
		"Ctrl-D": {"\x04", "shutdown", true, false},
		"--yes":  {"n\n", "shutdown --yes", false, true},
		"a Job, whose input is a device but no terminal": {"", "shutdown", false, true},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.installController()
			w.stopController()
			o := w.revision("app-1", held(guard.StateStopped))
			null, err := os.Open(os.DevNull)
			w.must(err)
			defer null.Close()
			if w.stdin = null; c.keys != "" {
				w.typeOnATerminal(c.keys)
			}
			before := len(w.writes())
			r := w.run(strings.Fields(c.command)...)
			asked, wrote := strings.Contains(r.stderr, "in every namespace") && strings.Contains(r.stderr, "[y/N]"), len(w.writes()) > before
			if asked != c.asks || wrote != c.goesOn || (r.err == nil) != c.goesOn || w.live(o).ClassHeld() == c.goesOn {
				t.Errorf("It asked: %t, wrote: %t, and ended with %v:\n%s", asked, wrote, r.err, r.stderr)
			}
		})
	}
}
