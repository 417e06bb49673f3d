#lang racket/base
;; TLS on a connection's ports.
;;
;; A writer to openssl's ports takes in all that arrives, without limit, and locks the reader out
;; while it waits. So openssl gets input only on the reader's thread, and output that never waits.

(require (only-in ffi/unsafe _fun _void get-ffi-obj)
         openssl
         openssl/libcrypto
         racket/port
         "errors.rkt")

(provide make-trust
         secure)

(define chunk-bytes (* 64 1024))

;; A failure can leave errors in OpenSSL's one queue, and those would end a healthy connection.
(define forget-errors!
  (if libcrypto (get-ffi-obj "ERR_clear_error" libcrypto (_fun -> _void)) void))

;; Believes the authorities in a PEM file, or with #t the system's.
(define (make-trust source)
  (define ca (and (path-string? source) source))
  (with-handlers ([exn:fail? (λ (error)
                               (forget-errors!)
                               (fail 'tls "cannot use the certificate authorities of ~a: ~a"
                                     (or ca "this system") (exn-message error)))])
    (cond
      [ca
       (define context (ssl-make-client-context 'auto))
       (ssl-load-verify-source! context ca)
       (ssl-set-verify! context #t)
       (ssl-set-verify-hostname! context #t)
       (ssl-seal-context! context)
       context]
      [else (ssl-secure-client-context)])))

;; Checks that the certificate is for `host`, and gives new ports. Only this thread may read.
;; Closing the output leaves the input open, as with TCP.
(define (secure in out host trust)
  (define-values (sealed-in sealed-out) (make-pipe))
  (define-values (clear-in clear-out) (make-pipe chunk-bytes))
  (file-stream-buffer-mode out 'none)
  (write-in-background (λ () (copy-port sealed-in out) (close-output-port out)))
  (define-values (tls-in tls-out)
    (with-handlers ([exn:fail? explain])
      (ports->ssl-ports (for-this-thread in) sealed-out #:context trust #:hostname host)))
  (write-in-background (λ () (seal clear-in tls-out sealed-in) (close-output-port sealed-out)))
  (values tls-in clear-out))

(define (explain error)
  (forget-errors!)
  (if (regexp-match? #rx"certificate verify failed" (exn-message error))
      (fail 'tls "its TLS certificate is from an unknown authority, for another name, or expired")
      (fail 'tls "TLS failed (has it a --tls-cert?): ~a" (exn-message error))))

;; A failed write is left for the reader to notice.
(define (write-in-background work)
  (thread (λ () (with-handlers ([exn:fail? void]) (work)))))

(define (seal clear-in tls-out sealed-in)
  (define chunk (make-bytes chunk-bytes))
  (for ([count (in-producer (λ () (read-bytes-avail! chunk clear-in)) eof-object?)])
    (write-bytes chunk tls-out 0 count)
    (flush-output tls-out)
    (let wait-for-room ()
      (define progress (port-progress-evt sealed-in))
      (when (> (pipe-content-length sealed-in) chunk-bytes)
        (sync progress)
        (wait-for-room)))))

(define (for-this-thread in)
  (define reader (current-thread))
  (define (or-wait count)
    (if (eqv? count 0) (wrap-evt in (λ (_) 0)) count))
  (make-input-port
   (object-name in)
   (λ (buffer) (if (eq? (current-thread) reader) (or-wait (read-bytes-avail!* buffer in)) 0))
   (λ (buffer skip _) (or-wait (peek-bytes-avail!* buffer skip #f in)))
   void))
