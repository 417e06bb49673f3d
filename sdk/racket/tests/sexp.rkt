#lang racket/base
;; The encoding, and what reading refuses.

(require rackunit
         "../private/sexp.rkt")

(define (decode text [limit 1000])
  (define-values (value _size) (read-sexp (open-input-bytes text) limit))
  value)

(define (nested depth)
  (for/fold ([value #""]) ([_ depth]) (list value)))

(test-case "text is encoded as UTF-8"
  (check-equal? (encode `(post "é" ,(hinted "a" #"") ())) #"(4:post2:\303\251[1:a]0:())"))

(test-case "values come back as they were"
  (for ([value (list #"" #"(3:a" '() (nested 64) (list (hinted #"h" '(#"x")) #"\0\377"))])
    (check-equal? (decode (encode value)) value)))

(test-case "blanks between values are skipped"
  (check-equal? (decode #" \n( 1:a\t[ 1:h ] 1:  )") (list #"a" (hinted #"h" #" ")))
  (check-equal? (decode #" \n") eof))

(test-case "a form that is cut short anywhere is an error"
  (define whole #"(4:post[1:h]12:hello, world())")
  (for ([end (in-range 1 (bytes-length whole))])
    (check-exn #rx"ended inside" (λ () (decode (subbytes whole 0 end))))))

(test-case "bad syntax is an error"
  (for ([text '(#")" #":" #"1x" #"[()]0:" #"[0:0:" #"([0:])" #"HTTP/1.1 400")])
    (check-exn #rx"no place" (λ () (decode text)))))

(test-case "size and depth are bounded"
  (for ([text (list #"99999999999999999999:" (make-bytes 2000 48) (encode (make-bytes 999)))])
    (check-exn #rx"more than 1000 bytes" (λ () (decode text))))
  (check-exn #rx"deep" (λ () (decode (make-bytes 65 40))))
  (check-exn #rx"deep" (λ () (encode (nested 65)))))
