#lang racket/base
;; One connection to a broker: dialling, the login, requests, and noticing its end.

(require racket/async-channel
         racket/match
         racket/tcp
         "errors.rkt"
         "inbox.rkt"
         "sexp.rkt"
         "tls.rkt")

(provide (struct-out settings)
         parse-address
         dial
         link-name
         link-address
         link-failure
         link-ended-evt
         link-send!
         link-request!
         link-flush!
         link-finish!
         link-abort!)

;; `trust` is #f for plaintext, and `user` for no login.
(struct settings (timeout max-message trust user password allow-plaintext-password?))

;; Names are not resolved, since the answer could be another by the time of the dial.
(define loopback #px"^(?i:localhost|127(\\.(25[0-5]|2[0-4]\\d|1?\\d?\\d)){3}|::1)$")

;; `waiting` maps each request's id to the channel for its answer. `failure` is why the link ended.
;; `quiet` counts the watchdog's rounds since the last form. It is 'dialling before the greeting,
;; and 'full while the inbox has no room.
(struct link (address name settings inbox custodian outgoing waiting ended
                      [failure #:mutable] [quiet #:mutable] [admitted? #:mutable]))

;; What a form may have besides its body.
(define slack-bytes (* 64 1024))
;; An error repeats a form only up to this size, and nothing else ties it to its request.
(define max-request-bytes 1024)
(define max-unwritten-forms 64)
(define rounds-per-timeout 4)

;; Gives (list host port) for "host:port" or "[::1]:port", and else #f.
(define (parse-address address)
  (match (regexp-match #px"^(?:\\[(.+)\\]|([^:]+)):([0-9]{1,5})$" address)
    [(list _ bracketed host (app string->number (? port-number? port)))
     (list (or bracketed host) port)]
    [_ #f]))

;; Connects and takes `name`. `deliver` gets each form that answers no request, and its size.
(define (dial address name settings inbox deliver)
  (define self
    (link address name settings inbox (make-custodian) (make-async-channel max-unwritten-forms)
          (make-hash) (make-semaphore) #f 'dialling #f))
  (parameterize ([current-custodian (link-custodian self)])
    (thread (λ () (converse self deliver))))
  (with-handlers ([exn? (λ (error) (link-abort! self 'closed "given up") (raise error))])
    (link-request! self (naming name)))
  (set-link-admitted?! self #t)
  self)

;; Taking the name again changes nothing, so this is also the ping.
(define ((naming name) reply-sink reply-name)
  `(subscribe ,name "" "" ,reply-sink ,reply-name))

(define (link-ended-evt self)
  (semaphore-peek-evt (link-ended self)))

(define (link-abort! self kind why)
  (unless (link-failure self)
    (set-link-failure! self (cons kind why)))
  (semaphore-post (link-ended self))
  (custodian-shutdown-all (link-custodian self)))

(define (raise-failure self)
  (match-define (cons kind why) (link-failure self))
  (fail kind "~a: ~a" (link-address self) why))

(define (converse self deliver)
  (define (end error)
    (link-abort! self
                 (if (exn:fail:trefoil? error) (exn:fail:trefoil-kind error) 'disconnected)
                 (regexp-replaces (exn-message error) '([#rx"^trefoil: " ""] [#px"\n\\s*" "; "]))))
  (with-handlers ([exn:fail? end])
    (match-define (settings _ max-message trust user password allowed?) (link-settings self))
    (match-define (list host port) (parse-address (link-address self)))
    (unless (or trust (not password) allowed? (regexp-match? loopback host))
      (fail 'refused
            "the password would go there unencrypted; use #:tls, or #:allow-plaintext-password?"))
    (define-values (in out)
      (let-values ([(in out) (tcp-connect host port)])
        (if trust (secure in out host trust) (values in out))))
    (define limit (+ max-message slack-bytes))
    (define (next)
      (define-values (form size) (read-sexp in limit))
      (when (eof-object? form)
        (fail 'disconnected "the broker closed the connection"))
      (values form size))
    (match/values (next)
      [((list #"hop" _) _) (void)]
      [((list #"error" (? bytes? why) _) _) (fail 'refused "~a" (atom->string why))]
      [(_ _) (fail 'protocol "the server's greeting is not Hop's")])
    (set-link-quiet! self 0)
    (when user
      (write-bytes (encode `(login ,user ,password)) out))
    (thread (λ () (write-forms self out)))
    (thread (λ () (watch self)))
    (let loop ()
      (define-values (form size) (next))
      (set-link-quiet! self 'full)
      (unless (take-answer! self form)
        (deliver form size)
        (inbox-wait-for-room (link-inbox self) (λ () (not (hash-empty? (link-waiting self))))))
      (set-link-quiet! self 0)
      (loop))))

;; Gives whether the form was the link's own business.
(define (take-answer! self form)
  (define (answer! id outcome)
    (define channel (hash-ref (link-waiting self) id #f))
    (when channel
      (hash-remove! (link-waiting self) id)
      (async-channel-put channel outcome))
    #t)
  (match form
    [(list #"post" (list #"reply" id) reply _) (answer! id reply)]
    [(list #"error" (? bytes? why)
           (or (list _ ... (list #"reply" id)) (list #"post" _ (list _ ... (list #"reply" id)) _)))
     #:when (hash-has-key? (link-waiting self) id)
     (answer! id (atom->string why))]
    [(list #"error" (? bytes? why) _)
     #:when (not (link-admitted? self))
     (fail (admission-failure self why) "~a" (atom->string why))]
    [(list #"login-ok" _) #t]
    [(list #"subscribe" #"server" _ ...) #t]
    [_ #f]))

;; Hop has no codes, so only the text tells a wrong or missing login from a broker that is busy.
(define (admission-failure self why)
  (define final (if (settings-user (link-settings self)) #rx"password is wrong" #rx"has users"))
  (if (regexp-match? final why) 'login 'refused))

;; A failed write is left for the reader to notice, after it has read what the broker still sent.
(define (write-forms self out)
  (define outgoing (link-outgoing self))
  (with-handlers ([exn:fail:network? void])
    (let loop ()
      (define form
        (or (async-channel-try-get outgoing)
            (begin (flush-output out) (async-channel-get outgoing))))
      (cond
        [(eof-object? form) (close-output-port out)]
        [else (write-bytes form out) (loop)]))))

(define (watch self)
  (define timeout (settings-timeout (link-settings self)))
  (define ping (encode ((naming (link-name self)) (link-name self) '(reply ping))))
  (let loop ()
    (define round (alarm-evt (+ (current-inexact-milliseconds)
                                (/ (* 1000 timeout) rounds-per-timeout))))
    (when (eqv? (link-quiet self) 1)
      (sync round (async-channel-put-evt (link-outgoing self) ping)))
    (sync round)
    (define quiet (link-quiet self))
    (when (number? quiet)
      (when (>= quiet rounds-per-timeout)
        (link-abort! self 'timeout (format "the broker was silent for ~a s" timeout)))
      (set-link-quiet! self (add1 quiet)))
    (loop)))

(define (likely-cause self)
  (case (link-quiet self)
    [(dialling) "; is this the broker's --hop port?"]
    [(full) ", behind events that nobody takes"]
    [else ""]))

;; Waits for `evt`. Past the timeout nobody knows what took effect, so the link is ended.
(define (await self evt)
  (define timeout (settings-timeout (link-settings self)))
  (or (sync/timeout timeout evt (wrap-evt (link-ended-evt self) (λ (_) (sync/timeout 0 evt))))
      (begin
        (link-abort! self 'timeout (format "no answer in ~a s~a" timeout (likely-cause self)))
        (raise-failure self))))

(define (link-send! self encoded)
  (await self (async-channel-put-evt (link-outgoing self) encoded))
  (when (link-failure self)
    (raise-failure self)))

;; `make-form` gets the reply's sink and name. Gives the reply, or raises the broker's error.
(define (link-request! self make-form)
  (define id (string->bytes/utf-8 (symbol->string (gensym))))
  (define encoded (encode (make-form (link-name self) `(reply ,id))))
  (when (> (bytes-length encoded) max-request-bytes)
    (fail 'too-large "the names in one request have to fit in ~a bytes" max-request-bytes))
  (define answer (make-async-channel))
  (hash-set! (link-waiting self) id answer)
  (inbox-wake! (link-inbox self))
  (link-send! self encoded)
  (match (await self answer)
    [(? string? why) (fail 'refused "~a" why)]
    [reply reply]))

;; Returns once all earlier forms have taken effect, and their errors have been delivered.
(define (link-flush! self)
  ;; Errors that the first form brings to light follow it, so only the second is answered.
  (link-send! self (encode ((naming (link-name self)) "" "")))
  (void (link-request! self (naming (link-name self)))))

;; Hangs up, and reads what is still on its way: a queue has already let go of that.
(define (link-finish! self)
  (hash-set! (link-waiting self) 'end #f)
  (inbox-wake! (link-inbox self))
  (await self (async-channel-put-evt (link-outgoing self) eof))
  (void (await self (link-ended-evt self))))
