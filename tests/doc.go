// Package tests holds the tests of the scheduler's behaviour. They use the public
// API, and nearly all run in the virtual time of testing/synctest.
package tests
