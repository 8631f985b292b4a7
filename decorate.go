package scheduler

import "slices"

// A DecorateTask hook wraps the function of each task. It is called once per
// task, on the scheduling goroutine, before the task is queued. What it returns
// is called for every attempt, and panics pass through it.
//
// The hook sees a [Pending] task and may call its methods. If it stops the
// task, the scheduling call returns a [Canceled] task and no error. A task that
// a hook saw and that is then refused ends Canceled too.
type DecorateTask func(t *Task, next Func) Func

// WithDecorateTask adds hooks. The first is the outermost.
func WithDecorateTask(hooks ...DecorateTask) Option {
	return func(s *Scheduler) error {
		for i, hook := range hooks {
			if hook == nil {
				return invalid("WithDecorateTask: hook %d is nil", i)
			}
		}
		s.hooks = append(s.hooks, hooks...)
		return nil
	}
}

func (s *Scheduler) decorate(t *Task, fn Func) (decorated Func, err error) {
	defer func() {
		if decorated == nil { // also on a panic: a hook may have left a waiter on t
			t.Stop()
		}
	}()
	for i, hook := range slices.Backward(s.hooks) {
		if fn = hook(t, fn); fn == nil {
			return nil, invalid("DecorateTask hook %d returned nil", i)
		}
	}
	return fn, nil
}
