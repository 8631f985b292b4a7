package pgclaim

import (
	"context"
	"sync"

	"github.com/jackc/pgx/v5/pgxpool"
)

// reserveConns leaves room for connections that hang in a network fault.
const reserveConns = 4

// A reserve is a pool that only claims use. It exists while any claim does.
type reserve struct {
	mu    sync.Mutex
	users int
	pool  *pgxpool.Pool
}

// open returns the pool, configured like model. Call close when done with it.
func (r *reserve) open(model *pgxpool.Pool) (*pgxpool.Pool, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.users == 0 {
		config := model.Config()
		config.MinConns, config.MinIdleConns, config.MaxConns = 0, 0, reserveConns
		pool, err := pgxpool.NewWithConfig(context.Background(), config)
		if err != nil {
			return nil, err
		}
		r.pool = pool
	}
	r.users++
	return r.pool, nil
}

func (r *reserve) close() {
	r.mu.Lock()
	r.users--
	pool, last := r.pool, r.users == 0
	r.mu.Unlock()
	if last {
		pool.Close()
	}
}
