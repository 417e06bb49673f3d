#lang racket/base
;; Canonical s-expressions: an atom is bytes, a list is a list, and a display hint is a `hinted`.

(require "errors.rkt")

(provide (struct-out hinted)
         encode
         read-sexp
         atom->string)

(struct hinted (hint value) #:transparent)

(define max-depth 64)

;; Strings and symbols become atoms of their UTF-8.
(define (encode value)
  (define out (open-output-bytes))
  (let put ([value value] [depth 0])
    (cond
      [(bytes? value)
       (write-string (number->string (bytes-length value)) out)
       (write-char #\: out)
       (write-bytes value out)]
      [(string? value) (put (string->bytes/utf-8 value) depth)]
      [(symbol? value) (put (symbol->string value) depth)]
      [(hinted? value)
       (write-char #\[ out)
       (put (hinted-hint value) depth)
       (write-char #\] out)
       (put (hinted-value value) depth)]
      [(= depth max-depth) (fail 'too-large "a form has lists more than ~a deep" max-depth)]
      [else
       (write-char #\( out)
       (for ([item (in-list value)])
         (put item (add1 depth)))
       (write-char #\) out)]))
  (get-output-bytes out))

;; Gives the next value and its size on the wire, or eof if the port ends before a value begins.
(define (read-sexp in limit)
  (define size 0)
  (define (spend! count)
    (set! size (+ size count))
    (when (> size limit)
      (fail 'protocol "the broker sent a form of more than ~a bytes; see #:max-message" limit)))
  (define (cut-short)
    (fail 'disconnected "the connection ended inside a form"))
  (define (next)
    (spend! 1)
    (define byte (read-byte in))
    (if (eof-object? byte) (cut-short) (integer->char byte)))
  (define (next-mark)
    (define char (next))
    (if (char<=? char #\space) (next-mark) char))
  (define (unexpected char)
    (fail 'protocol "~s has no place in an s-expression; is this the broker's --hop port?" char))
  (define (read-atom char [count #f])
    (cond
      [(char<=? #\0 char #\9)
       (define more (+ (* 10 (or count 0)) (- (char->integer char) (char->integer #\0))))
       (when (> more limit)
         (spend! more))
       (read-atom (next) more)]
      [(and count (char=? char #\:))
       (spend! count)
       (define atom (read-bytes count in))
       (if (and (bytes? atom) (= (bytes-length atom) count)) atom (cut-short))]
      [else (unexpected char)]))
  (define (read-value char depth)
    (case char
      [(#\()
       (when (= depth max-depth)
         (fail 'protocol "the broker sent lists more than ~a deep" max-depth))
       (let items ([char (next-mark)] [reversed '()])
         (if (char=? char #\))
             (reverse reversed)
             (let ([item (read-value char (add1 depth))])
               (items (next-mark) (cons item reversed)))))]
      [(#\[)
       (define hint (read-atom (next-mark)))
       (define closing (next-mark))
       (unless (char=? closing #\])
         (unexpected closing))
       (hinted hint (read-value (next-mark) depth))]
      [else (read-atom char)]))
  (let skip-blanks ()
    (define byte (peek-byte in))
    (cond
      [(eof-object? byte) (values eof 0)]
      [(<= byte 32) (read-byte in) (skip-blanks)]
      [else
       (define value (read-value (next) 0))
       (values value size)])))

(define (atom->string atom)
  (bytes->string/utf-8 atom #\uFFFD))
