package scheduler

import "context"

// Value returns what the context given to [Values] holds for key, or nil. It
// stays readable after the task ends.
func (t *Task) Value(key any) any {
	if values := t.values(); values != nil {
		return values.Value(key)
	}
	return nil
}

// keptAncestors is how many ancestors' values a task is sure to see.
const keptAncestors = 8

// A lineage holds the values of a task that was scheduled from another's run.
//
// That run's context leads to its task's values, and so on to every ancestor: in
// a chain without end, memory would grow without end. A context's values cannot
// be listed, so they cannot be copied either. Instead each lineage points to its
// nearest ancestors' contexts itself, and a run that drops off the list is told
// to let go of its task. What each ancestor added stays readable through the list.
type lineage struct {
	context.Context                          // the chain's first
	ancestors       [keptAncestors]*ancestor // the nearest first; the rest may be nil
}

type ancestor struct {
	ctx context.Context // derives from run
	run *run
}

// valuesOf returns what a task must keep to see the values of ctx. Only Value is
// ever called on the result.
func valuesOf(ctx context.Context) context.Context {
	if c, ok := ctx.(*soleRun); ok { // nothing was added
		return (*Task)(c).values()
	}
	r := runOf(ctx)
	if r == nil {
		return ctx
	}
	parent := r.task.Load()
	switch {
	case parent != nil && ctx == context.Context(r): // nothing was added
		return parent.values()
	case parent == nil || parent.values() == nil:
		return ctx
	}
	l := &lineage{Context: parent.values()}
	if older, ok := l.Context.(*lineage); ok {
		l.Context = older.Context
		copy(l.ancestors[1:], older.ancestors[:])
		if dropped := older.ancestors[keptAncestors-1]; dropped != nil {
			dropped.run.forget()
		}
	}
	l.ancestors[0] = &ancestor{ctx, r}
	return l
}

func (l *lineage) Value(key any) any {
	for _, a := range l.ancestors {
		if a == nil {
			break
		}
		// A run that still has its task has asked the older ancestors itself.
		if v := a.ctx.Value(key); v != nil || a.run.task.Load() != nil {
			return v
		}
	}
	return l.Context.Value(key)
}
