// Package ballast makes the heap of a program that imports it look large. With a small one the runtime would collect
// while libraries are being initialised, and after every few chunks that are passed along.
//
// It imports nothing, and so is initialised before those libraries.
package ballast

// Weight is never touched, so takes no memory.
var Weight = make([]byte, 24<<20)
