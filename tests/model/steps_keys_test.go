package model

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/scheduler/scheduler"
	"github.com/scheduler/scheduler/tests/testkit"
)

// A keyed is a Keyed. In the model, its keys have its one-letter name in front.
type keyed struct {
	*scheduler.Keyed[string]
	name    string
	options options
}

// keyNames end with one that is never set.
var keyNames = []string{"<x>", "<y>", "<z>"}

func (r *rig) newKeyed(name string) *keyed {
	c := r.drawValidOptions(oneShot)
	fn := func(ctx context.Context, key string) error { return r.function(name + key)(ctx) }
	return &keyed{testkit.Must(scheduler.NewKeyed(r.s, fn, c.list...)), name, c.options}
}

func (r *rig) drawKey() (*keyed, string) {
	return r.keyed[oneOf(r, 0, 0, 0, 1)], keyNames[oneOf(r, 0, 0, 1)]
}

func (r *rig) stepSetKey() {
	if r.keyed == nil {
		return
	}
	k, key := r.drawKey()
	c := keyCall{how: oneOf(r, set, set, setEarlier, setEarlier, debounce), delay: r.drawDelay()}
	if c.how == debounce {
		c.longest = oneOf(r, c.delay, later(c.delay, r.unit), later(c.delay, r.drawDelay()), r.drawDelay())
	}
	r.drawHook()
	var err error
	r.call(r.drawCaller(), func() {
		switch c.how {
		case set:
			err = k.Set(key, c.delay)
		case setEarlier:
			err = k.SetEarlier(key, c.delay)
		case debounce:
			err = k.Debounce(key, c.delay, c.longest)
		}
	})
	r.note("key %s: %+v", k.name+key, c)
	agree(r, nil, "whether the error shows the key", err != nil && strings.Contains(err.Error(), key), false)
	if t, want := r.m.setKey(k.name+key, k.options, c); t == nil {
		agree(r, nil, "the error of setting a key", traitsOf(err), want)
		agree(r, nil, "the number of hooks called", r.hook.calls, 0)
	} else {
		r.follow(t, t.key, cmp.Or(r.strangers()...), err)
	}
	r.compareKeys(k)
}

func (r *rig) stepControlKey() {
	k, key := r.drawKey()
	d, name := r.drawDelay(), oneOf(r, "Reset", "Reset", "Stop", "Cancel")
	var got, want bool
	switch from := r.drawCaller(); name {
	case "Reset":
		r.call(from, func() { got = k.Reset(key, d) })
		want = r.m.resetKey(k.name+key, d)
	case "Stop":
		r.call(from, func() { got = k.Stop(key) })
		want = r.m.endKey(k.name+key, r.m.stop)
	case "Cancel":
		r.call(from, func() { got = k.Cancel(key) })
		want = r.m.endKey(k.name+key, r.m.cancel)
	}
	r.note("key %s: %s (%v)", k.name+key, name, d)
	agree(r, nil, name, got, want)
	r.compareKeys(k)
}

func (r *rig) compareKeys(k *keyed) {
	r.m.dispatch()
	var live []string
	for _, key := range keyNames {
		if r.m.newest(k.name+key) != nil {
			live = append(live, key)
		}
		got, ok := k.Delay(key)
		want, waits := r.m.keyDelay(k.name + key)
		agree(r, nil, "whether Keyed.Delay finds a run", ok, waits)
		agree(r, nil, "Keyed.Delay", got, want)
	}
	agree(r, nil, "Keyed.Len", k.Len(), len(live))
	if got := slices.Sorted(k.Keys()); !slices.Equal(got, live) {
		r.failf("Keyed.Keys gives %v, and the model %v", got, live)
	}
}
