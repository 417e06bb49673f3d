#lang racket/base
;; Holds a client's events until the application takes them, up to a number of bytes.

(require racket/async-channel)

(provide make-inbox
         inbox-evt
         inbox-put!
         inbox-close!
         inbox-wait-for-room
         inbox-wake!)

;; `changed` wakes the thread that waits for room.
(struct inbox (limit entries held changed))

;; So that empty messages count too.
(define overhead-bytes 128)
;; An answer stands behind the messages sent before it, so it takes more room to reach one.
(define urgent-factor 4)

(define (make-inbox limit)
  (inbox limit (make-async-channel) (box 0) (make-async-channel 1)))

(define (account! self bytes)
  (define held (unbox (inbox-held self)))
  (unless (box-cas! (inbox-held self) held (+ held bytes))
    (account! self bytes)))

(define (inbox-put! self event [size 0])
  (define cost (+ size overhead-bytes))
  (account! self cost)
  (async-channel-put (inbox-entries self) (cons cost event)))

;; After the events so far, `inbox-evt` gives eof for ever.
(define (inbox-close! self)
  (inbox-put! self eof))

(define (inbox-evt self)
  (wrap-evt (inbox-entries self)
            (λ (entry)
              (define was-full? (full? self #f))
              (account! self (- (car entry)))
              (when was-full?
                (inbox-wake! self))
              (when (eof-object? (cdr entry))
                (inbox-close! self))
              (cdr entry))))

(define (full? self urgent?)
  (>= (unbox (inbox-held self)) (* (inbox-limit self) (if urgent? urgent-factor 1))))

;; `urgent?` is asked again after each `inbox-wake!`.
(define (inbox-wait-for-room self urgent?)
  (when (full? self (urgent?))
    (sync/timeout 1 (inbox-changed self))
    (inbox-wait-for-room self urgent?)))

(define (inbox-wake! self)
  (void (sync/timeout 0 (async-channel-put-evt (inbox-changed self) #t))))
