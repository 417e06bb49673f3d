#lang racket/base
;; The library's one exception.

(provide (struct-out exn:fail:trefoil)
         fail)

(struct exn:fail:trefoil exn:fail (kind))

(define (fail kind template . values)
  (raise (exn:fail:trefoil (string-append "trefoil: " (apply format template values))
                           (current-continuation-marks)
                           kind)))
