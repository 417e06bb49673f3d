#lang racket/base
;; A client: what it has asked for, and a link that is replaced whenever it ends.

(require file/sha1
         racket/match
         racket/random
         racket/string
         "errors.rkt"
         "inbox.rkt"
         "link.rkt"
         "sexp.rkt"
         "tls.rkt")

(provide (struct-out message)
         (struct-out notice)
         subscription?
         subscription-node
         client?
         client-name
         client-address
         connect
         disconnect!
         create!
         publish!
         flush!
         subscribe!
         pipe!
         unsubscribe!)

(struct message (subscription key body) #:transparent)
(struct notice (kind text subscription) #:transparent)

;; Without a `sink` it leads to the client itself, and `key` is the name on its deliveries.
(struct subscription (node filter sink key [token #:mutable]))

;; `lock` keeps changes to `nodes` and `subscriptions` apart from their restoring.
;; `ready` is posted when `link` has been replaced. `doubt` is what the next flush has to raise.
;; `published` and `flushed` count messages.
(struct client (addresses chosen-name settings inbox custodian lock nodes subscriptions closed
                          [link #:mutable] [ready #:mutable] [doubt #:mutable]
                          [published #:mutable] [flushed #:mutable] [keeper #:mutable])
  #:property prop:evt (λ (self) (inbox-evt (client-inbox self))))

(define first-pause-seconds 0.05)
(define longest-pause-seconds 2)
;; The other brokers take a moment to notice a death, and refuse what the dead one held until then.
(define restoring-patience-ms 6000)

(define (connect addresses
                 #:name [name #f]
                 #:tls [tls #f]
                 #:user [user #f]
                 #:password [password #f]
                 #:allow-plaintext-password? [allow-plaintext-password? #f]
                 #:reconnect? [reconnect? #t]
                 #:timeout [timeout 15]
                 #:max-message [max-message (* 16 1024 1024)]
                 #:buffer [buffer (* 16 1024 1024)])
  (unless (eq? (not user) (not password))
    (raise-arguments-error 'connect "#:user and #:password go together"))
  (define self
    (client (if (list? addresses) addresses (list addresses)) name
            (settings timeout max-message (and tls (make-trust tls)) user password
                      allow-plaintext-password?)
            (make-inbox buffer) (make-custodian) (make-semaphore 1) (make-hash) (make-hash)
            (make-semaphore) #f (make-semaphore) #f 0 0 #f))
  (parameterize ([current-custodian (client-custodian self)])
    (set-client-link! self (dial-any self (client-addresses self)))
    (set-client-keeper! self (thread (λ () (keep-linked self reconnect?)))))
  self)

(define (client-name self)
  (link-name (client-link self)))

(define (client-address self)
  (link-address (client-link self)))

(define (dial-any self addresses [failures '()])
  (define name
    (or (client-chosen-name self)
        (string-append "racket-" (bytes->hex-string (crypto-random-bytes 12)))))
  (define (try-next error)
    (define all (cons (reason error) failures))
    ;; The other brokers would each count one more failed login.
    (if (or (null? (cdr addresses)) (bad-login? error))
        (fail (exn:fail:trefoil-kind error) "cannot connect: ~a" (string-join (reverse all) "\n  "))
        (dial-any self (cdr addresses) all)))
  (with-handlers* ([exn:fail:trefoil? try-next])
    (dial (car addresses) name (client-settings self) (client-inbox self)
          (λ (form size) (deliver! self form size)))))

(define (tell! self kind text [subscription #f])
  (inbox-put! (client-inbox self) (notice kind text subscription) (string-length text)))

(define (doubt! self kind text)
  (unless (or (client-doubt self) (= (client-published self) (client-flushed self)))
    (set-client-doubt! self (cons kind text))))

(define (deliver! self form size)
  (define (put! event)
    (inbox-put! (client-inbox self) event size))
  (match form
    [(list #"post" (? bytes? key) body _) (put! (message #f key body))]
    [(list #"post" name body _)
     (put! (message (hash-ref (client-subscriptions self) name #f) #f body))]
    [(list #"error" (? bytes? why) _)
     ;; Many errors do not say which form they answer, so any may be a message's refusal.
     (doubt! self 'refused (atom->string why))
     (tell! self 'error (atom->string why))]
    [_ (tell! self 'error (format "a form that is no message has arrived: ~.s" form))]))

(define (keep-linked self reconnect?)
  (define old (client-link self))
  (sync (link-ended-evt old))
  (define why (format "~a: ~a" (link-address old) (cdr (link-failure old))))
  (doubt! self 'disconnected (format "messages may have been lost with ~a" why))
  (tell! self 'disconnected why)
  (if (and reconnect? (relink! self (link-address old)))
      (keep-linked self reconnect?)
      (close! self)))

;; Gives #f if the login is refused, which trying again would not change.
(define (relink! self lost-address)
  (define addresses (append (remove lost-address (client-addresses self)) (list lost-address)))
  (let retry ([pause first-pause-seconds])
    (sleep (* pause (+ 0.5 (random))))
    (inbox-wait-for-room (client-inbox self) (λ () #t))
    (with-handlers* ([bad-login? (λ (error) (tell! self 'login (reason error)) #f)]
                     [exn:fail:trefoil? (λ (_) (retry (min longest-pause-seconds (* 2 pause))))])
      (define link (dial-any self addresses))
      (call-with-semaphore (client-lock self) (λ () (restore! self link)))
      (tell! self 'reconnected
             (format "connected to ~a; messages may have been missed" (link-address link)))
      (define waited-for (client-ready self))
      (set-client-link! self link)
      (set-client-ready! self (make-semaphore))
      (semaphore-post waited-for)
      #t)))

(define (restore! self link)
  (define deadline (+ (current-inexact-monotonic-milliseconds) restoring-patience-ms))
  (define (insist action give-up)
    (with-handlers ([refused? (λ (error)
                                (cond
                                  [(> (current-inexact-monotonic-milliseconds) deadline)
                                   (give-up (reason error))]
                                  [else (sleep 0.2) (insist action give-up)]))])
      (action)))
  (for ([entry (hash->list (client-nodes self))])
    (match-define (cons name class) entry)
    (insist (λ () (create-node! link class name))
            (λ (why)
              (hash-remove! (client-nodes self) name)
              (tell! self 'error why))))
  (for ([entry (hash->list (client-subscriptions self))])
    (match-define (cons id subscription) entry)
    (insist (λ () (start! link subscription))
            (λ (why)
              (hash-remove! (client-subscriptions self) id)
              (tell! self 'ended why subscription)))))

(define (closed-evt self)
  (semaphore-peek-evt (client-closed self)))

;; Waits for a reconnection that is under way.
(define (live-link self)
  (define ready (client-ready self))
  (define link (client-link self))
  (define timeout (settings-timeout (client-settings self)))
  (cond
    [(not (link-failure link)) link]
    [(sync/timeout 0 (closed-evt self)) (fail 'closed "the client is closed")]
    [(sync/timeout timeout (semaphore-peek-evt ready) (closed-evt self)) (live-link self)]
    [else (fail 'disconnected "no broker could be reached for ~a s" timeout)]))

(define (call-with-link self action)
  (define link (live-link self))
  (call-with-semaphore (client-lock self) (λ () (action link))))

(define (create! self class name)
  (call-with-link self
                  (λ (link)
                    (create-node! link class name)
                    (hash-set! (client-nodes self) name class))))

(define (create-node! link class name)
  (match (link-request! link (λ reply `(post factory (create ,class (,name) ,@reply) "")))
    [(list #"create-ok" _) (void)]
    [(list #"create-failed" (list _ why)) (fail 'refused "cannot create ~a ~s: ~a" class name why)]
    [other (fail 'refused "cannot create ~a ~s: ~.s" class name other)]))

(define (publish! self node body #:key [key ""])
  (define limit (settings-max-message (client-settings self)))
  (define size (body-size body))
  (when (> size limit)
    (fail 'too-large "a message of ~a bytes is over the limit of ~a" size limit))
  (define form (encode `(post ,node (post ,key ,body "") "")))
  (define link (live-link self))
  (set-client-published! self (add1 (client-published self)))
  (link-send! link form))

;; As the broker counts it.
(define (body-size body)
  (cond
    [(bytes? body) (bytes-length body)]
    [(string? body) (string-utf-8-length body)]
    [(and (hinted? body) (not (list? (hinted-value body)))) (body-size (hinted-value body))]
    [else (bytes-length (encode body))]))

(define (flush! self)
  (define link (live-link self))
  (define published (client-published self))
  (define failure (with-handlers ([exn:fail:trefoil? values]) (link-flush! link) #f))
  (set-client-flushed! self published)
  (define doubt (client-doubt self))
  (set-client-doubt! self #f)
  (cond
    [failure (raise failure)]
    [doubt (fail (car doubt) "~a" (cdr doubt))]))

(define (subscribe! self node #:filter [filter ""])
  (define id (new-id))
  (add! self id (subscription node filter #f id #f)))

(define (pipe! self node sink #:filter [filter ""] #:key [key ""])
  (add! self (new-id) (subscription node filter sink key #f)))

;; A list, which no key is.
(define (new-id)
  (list (string->bytes/utf-8 (symbol->string (gensym)))))

(define (add! self id subscription)
  (define all (client-subscriptions self))
  (call-with-link self
                  (λ (link)
                    ;; Its first message may be read before this thread has seen the reply.
                    (hash-set! all id subscription)
                    (with-handlers ([exn:fail? (λ (error) (hash-remove! all id) (raise error))])
                      (start! link subscription))
                    subscription)))

(define (start! link wanted)
  (match-define (subscription node filter sink key old-token) wanted)
  (define (form . reply)
    `(post ,node (subscribe ,filter ,(or sink (link-name link)) ,key ,@reply) ""))
  (match (link-request! link form)
    [(list #"subscribe-ok" token) (set-subscription-token! wanted token)]
    [other (fail 'refused "cannot subscribe to ~s: ~.s" node other)])
  ;; A pipe may have outlived the connection. It ends after its successor begins, to leave no gap.
  (when (and sink old-token)
    (stop! link node old-token)))

(define (stop! link node token)
  (link-send! link (encode `(post ,node (unsubscribe ,token) "")))
  (link-flush! link))

(define (unsubscribe! self subscription)
  (define node (subscription-node subscription))
  (define all (client-subscriptions self))
  (call-with-link self
                  (λ (link)
                    (for ([entry (hash->list all)] #:when (eq? (cdr entry) subscription))
                      (stop! link node (subscription-token subscription))
                      (hash-remove! all (car entry))))))

(define (disconnect! self)
  (unless (sync/timeout 0 (closed-evt self))
    (dynamic-wind
     void
     (λ ()
       (unless (= (client-published self) (client-flushed self))
         (flush! self)))
     (λ ()
       (kill-thread (client-keeper self))
       (with-handlers ([exn:fail:trefoil? (λ (error) (tell! self 'disconnected (reason error)))])
         (unless (link-failure (client-link self))
           (link-finish! (client-link self))))
       (close! self)))))

(define (close! self)
  (semaphore-post (client-closed self))
  (link-abort! (client-link self) 'closed "the client is closed")
  (inbox-close! (client-inbox self))
  (custodian-shutdown-all (client-custodian self)))
