#lang racket/base
;; The library's one exception.

(require racket/string)

(provide (struct-out exn:fail:trefoil)
         fail
         reason
         refused?
         bad-login?)

(struct exn:fail:trefoil exn:fail (kind))

(define (fail kind template . values)
  (raise (exn:fail:trefoil (string-append "trefoil: " (apply format template values))
                           (current-continuation-marks)
                           kind)))

(define (reason error)
  (string-trim (exn-message error) "trefoil: " #:right? #f))

(define ((of-kind? kind) error)
  (and (exn:fail:trefoil? error) (eq? (exn:fail:trefoil-kind error) kind)))

(define refused? (of-kind? 'refused))
(define bad-login? (of-kind? 'login))
