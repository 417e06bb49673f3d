#lang racket/base
;; Runs the shared scenarios' requests with this library: see tests/interop/sdk/README.md.

(require (only-in file/sha1 bytes->hex-string)
         json
         racket/match
         "../main.rkt")

(struct session (client subscriptions reporter))

(define sessions (make-hash))
(define output-lock (make-semaphore 1))

(define (say-text text)
  (call-with-semaphore output-lock (λ () (displayln text) (flush-output))))

(define (say line)
  (say-text (jsexpr->string line)))

;; The json library takes minutes to write the largest message.
(define (say-message name body)
  (say-text (format "{\"client\":~a,\"event\":\"message\",\"data\":\"~a\"}"
                    (jsexpr->string name)
                    (bytes->hex-string body))))

;; The one in file/sha1 takes seconds for each megabyte.
(define (unhex text)
  (define (digit index)
    (define code (char->integer (string-ref text index)))
    (- code (if (< code 97) 48 87)))
  (define data (make-bytes (quotient (string-length text) 2)))
  (for ([index (in-range (bytes-length data))])
    (bytes-set! data index (+ (* 16 (digit (* 2 index))) (digit (add1 (* 2 index))))))
  data)

(define (report-events name client)
  (define (report event . fields)
    (say (apply hasheq 'client name 'event event fields)))
  (for ([event (in-producer (λ () (sync client)) eof-object?)])
    (match event
      [(message _ _ body) (say-message name body)]
      [(notice 'disconnected _ _) (report "lost")]
      [(notice 'reconnected _ _) (report "restored" 'broker (client-address client))]
      [(notice 'login text _) (report "ended" 'code "NOT_ALLOWED" 'text text)]
      [(notice kind text _) (eprintf "~a: ~a: ~a\n" name kind text)])))

(define (perform request)
  (define (argument name)
    (hash-ref request name))
  (define (key-of table)
    (unhex (hash-ref table 'key "")))
  (define name (argument 'client))
  (match* ((argument 'op) (hash-ref sessions name #f))
    [("connect" _)
     (define client
       (connect (argument 'addresses)
                #:name name
                #:tls (or (hash-ref request 'tls_ca #f) (hash-ref request 'tls #f))
                #:user (hash-ref request 'user #f)
                #:password (hash-ref request 'password #f)
                #:allow-plaintext-password? (hash-ref request 'allow_plaintext_password #f)))
     (define reporter (thread (λ () (report-events name client))))
     (hash-set! sessions name (session client (make-hash) reporter))]
    [("close" (session client _ reporter))
     (hash-remove! sessions name)
     (disconnect! client)
     (thread-wait reporter)]
    [("describe" (session client _ _)) (hasheq 'text (format "~a ~s ~v" client client client))]
    ;; Every name with a slash is a node already.
    [("declare" _) (void)]
    [("subscribe" (session client subscriptions _))
     (define topic (argument 'topic))
     (define group (hash-ref request 'group #f))
     (when group
       (create! client 'queue group)
       (pipe! client topic group))
     (hash-set! subscriptions topic (subscribe! client (or group topic) #:filter (key-of request)))]
    [("unsubscribe" (session client subscriptions _))
     (unsubscribe! client (hash-ref subscriptions (argument 'topic)))]
    [("publish" (session client _ _))
     (for ([each (argument 'messages)])
       (define data (unhex (hash-ref each 'data)))
       (publish! client (argument 'topic) data #:key (key-of each)))
     (flush! client)]))

(define (describe error)
  (define kind (exn:fail:trefoil-kind error))
  (hasheq 'code (case kind
                  [(too-large) "LIMIT_EXCEEDED"]
                  [(login) "NOT_ALLOWED"]
                  [else (symbol->string kind)])
          'text (exn-message error)))

(module+ main
  (for ([line (in-lines)])
    (say (with-handlers ([exn:fail:trefoil? (λ (error) (hasheq 'error (describe error)))])
           (define result (perform (string->jsexpr line)))
           (hasheq 'ok (if (void? result) (hasheq) result))))))
