#lang info

(define collection "trefoil")
(define version "0.1")
(define pkg-desc "A client for the Trefoil message broker, on the Hop protocol")
(define license '(MIT OR Apache-2.0))
(define deps '(("base" #:version "8.7")))
(define build-deps '("rackunit-lib"))
;; The other tests need brokers, which tests/interop/run starts.
(define test-omit-paths '("examples" "tests/driver.rkt" "tests/with-brokers.rkt"))
