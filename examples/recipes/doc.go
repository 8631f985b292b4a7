// Package recipes has the tests that run the snippets of docs/recipes.md. It is a
// module of its own, so that their dependencies do not reach the library's users.
package recipes
