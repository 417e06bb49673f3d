#lang racket/base
;; What only this library has, so that the shared scenarios leave it out.
;; The arguments are the Hop ports of two linked brokers on 127.0.0.1.
;; For secured ones, the environment has TREFOIL_CA, TREFOIL_USER and TREFOIL_PASSWORD.

(require racket/function
         racket/match
         racket/port
         racket/tcp
         rackunit
         (rename-in "../main.rkt" [connect connect-with]))

(define host "127.0.0.1")
(define patience (string->number (or (getenv "INTEROP_PATIENCE") "30")))

(define connect
  (curry connect-with
         #:tls (getenv "TREFOIL_CA")
         #:user (getenv "TREFOIL_USER")
         #:password (getenv "TREFOIL_PASSWORD")))

(define (address port)
  (format "~a:~a" host port))

(define (unique)
  (format "n~a-~a" (random 1000000000) (random 1000000000)))

(define (next client)
  (or (sync/timeout patience client) (fail "no event came")))

(define (next-body client)
  (message-body (next client)))

(define ((failure kind pattern) error)
  (and (exn:fail:trefoil? error)
       (eq? (exn:fail:trefoil-kind error) kind)
       (regexp-match? pattern (exn-message error))))

;; Gives its address, and procedures that cut and that silence the present connections.
(define (proxy target)
  (define listener (tcp-listen 0 4 #t host))
  (define-values (_host port _peer _peer-port) (tcp-addresses listener #t))
  (define present (make-custodian))
  (define copiers '())
  (thread (λ ()
            (let loop ()
              (sync listener)
              (parameterize ([current-custodian present])
                (define-values (from-client to-client) (tcp-accept listener))
                (define-values (from-broker to-broker) (tcp-connect host target))
                (for ([in (list from-client from-broker)] [out (list to-broker to-client)])
                  (file-stream-buffer-mode out 'none)
                  (define (copy)
                    (with-handlers ([exn:fail:network? void])
                      (copy-port in out)
                      (close-output-port out)))
                  (set! copiers (cons (thread copy) copiers))))
              (loop))))
  (define (cut!)
    (define old present)
    (set! present (make-custodian))
    (custodian-shutdown-all old))
  (values (address port) cut! (λ () (for-each kill-thread copiers))))

(define (test-nodes a b)
  (define alice (connect (address a)))
  (define bob (connect (address b)))

  (test-case "lists and hints cross brokers, and a message names its subscription"
    (define node (unique))
    (create! alice 'direct node)
    (define red (subscribe! bob node #:filter 'red))
    (publish! alice node "no" #:key "blue")
    (publish! alice node `(a ("b") ,(hinted "text/plain" "c")) #:key "red")
    (check-equal? (next bob) (message red #f `(#"a" (#"b") ,(hinted #"text/plain" #"c")))))

  (test-case "a queue keeps what a pipe brought, until the pipe is ended"
    (match-define (list exchange queue) (list (unique) (unique)))
    (create! alice 'fanout exchange)
    (create! alice 'queue queue)
    (define pipe (pipe! alice exchange queue))
    (publish! alice exchange "kept")
    (subscribe! bob queue)
    (check-equal? (next-body bob) #"kept")
    (unsubscribe! alice pipe)
    (publish! alice exchange "dropped")
    (publish! alice queue "direct")
    (check-equal? (next-body bob) #"direct"))

  (test-case "a client is a node"
    (publish! alice (client-name bob) "psst" #:key "reply")
    (check-equal? (next bob) (message #f #"reply" #"psst")))

  (test-case "refusals name their cause, and the client goes on"
    (check-exn (failure 'refused "no node.*nowhere") (λ () (subscribe! alice "nowhere")))
    (check-exn (failure 'refused "class-mismatch") (λ () (create! alice 'queue "amq.fanout")))
    (check-exn (failure 'refused "taken") (λ () (connect (address b) #:name (client-name alice))))
    (check-exn (failure 'too-large "names") (λ () (subscribe! alice (make-string 2000 #\a))))
    (check-exn exn:fail:contract? (λ () (publish! alice "a/b" 42)))
    (check-exn exn:fail:contract? (λ () (connect "no-port")))
    (check-exn #rx"go together" (λ () (connect-with (address a) #:user "ada")))
    (check-exn (failure 'tls "absent.pem") (λ () (connect-with (address a) #:tls "absent.pem")))
    (publish! alice "nowhere" (make-bytes 5000))
    (check-exn (failure 'refused "no node.*nowhere") (λ () (flush! alice)))
    (check-match (next alice) (notice 'error (regexp "nowhere") #f))
    (flush! alice))

  (test-case "a small buffer loses nothing, and closing leaves what came to be taken"
    (define queue (unique))
    (define slow (connect (address b) #:buffer 1000))
    (create! alice 'queue queue)
    (subscribe! slow queue)
    (for ([number 2000])
      (publish! alice queue (number->string number)))
    (for ([number 2000])
      (check-equal? (next-body slow) (string->bytes/utf-8 (number->string number))))
    (publish! slow (client-name slow) "last")
    (disconnect! slow)
    (check-equal? (list (next-body slow) (next slow) (next slow)) (list #"last" eof eof))
    (check-exn (failure 'closed "closed") (λ () (publish! slow queue "late")))))

(define (test-failures a)
  (define-values (through cut! silence!) (proxy a))

  (test-case "a silent broker is left, and what was not flushed is in doubt"
    (define client (connect through #:timeout 3))
    (silence!)
    (publish! client "a/b" "lost")
    (check-match (next client) (notice 'disconnected (regexp "silent") #f))
    (check-match (next client) (notice 'reconnected _ #f))
    (check-exn (failure 'disconnected "may have been lost") (λ () (flush! client)))
    (disconnect! client))

  (test-case "a port that does not greet may be the wrong one"
    (define listener (tcp-listen 0 4 #t host))
    (define-values (_host port _peer _peer-port) (tcp-addresses listener #t))
    (check-exn (failure 'timeout "--hop") (λ () (connect (address port) #:timeout 1)))
    (tcp-close listener))

  (test-case "a pipe that outlived the connection is not doubled"
    (match-define (list from to) (list (unique) (unique)))
    (define client (connect through))
    (create! client 'fanout from)
    (create! client 'fanout to)
    (pipe! client from to)
    (subscribe! client to)
    (cut!)
    (check-match (list (next client) (next client))
                 (list (notice 'disconnected _ _) (notice 'reconnected _ _)))
    (for ([body '(#"1" #"2" #"3")])
      (publish! client from body)
      (check-equal? (next-body client) body))
    (disconnect! client))

  (when (getenv "TREFOIL_USER")
    (test-case "a missing login is told from other refusals"
      (check-exn (failure 'login "has users")
                 (λ () (connect-with (address a) #:tls (getenv "TREFOIL_CA"))))))

  (test-case "without reconnecting, the events end"
    (define client (connect through #:reconnect? #f))
    (cut!)
    (check-match (list (next client) (next client)) (list (notice 'disconnected _ _) (== eof)))
    (check-exn (failure 'closed "closed") (λ () (flush! client)))))

(module+ main
  (require rackunit/text-ui)
  (match-define (vector (app string->number a) (app string->number b))
    (current-command-line-arguments))
  (exit (min 1 (run-tests (test-suite "with brokers" (test-nodes a b) (test-failures a))))))
