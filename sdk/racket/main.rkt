#lang racket/base
;; The library's public names, and their contracts. README.md describes them.

(require racket/contract/base
         "private/client.rkt"
         "private/errors.rkt"
         (only-in "private/link.rkt" parse-address)
         "private/sexp.rkt")

(define address/c
  (flat-named-contract '|"host:port"| (λ (value) (and (string? value) (parse-address value)))))
(define atom/c (or/c bytes? string? symbol?))
(define (body? value)
  (or (atom/c value)
      (and (list? value) (andmap body? value))
      (and (hinted? value) (body? (hinted-value value)))))

(provide body?
         client?
         subscription?
         exn:fail:trefoil?
         (contract-out
          [connect (->* ((or/c address/c (non-empty-listof address/c)))
                        (#:name (or/c #f string?)
                         #:tls (or/c boolean? path-string?)
                         #:user (or/c #f string?)
                         #:password (or/c #f string?)
                         #:allow-plaintext-password? boolean?
                         #:reconnect? boolean?
                         #:timeout (and/c rational? positive?)
                         #:max-message exact-positive-integer?
                         #:buffer exact-positive-integer?)
                        client?)]
          [disconnect! (-> client? void?)]
          [client-name (-> client? string?)]
          [client-address (-> client? string?)]
          [create! (-> client? (or/c 'queue 'fanout 'direct) string? void?)]
          [publish! (->* (client? string? body?) (#:key atom/c) void?)]
          [flush! (-> client? void?)]
          [subscribe! (->* (client? string?) (#:filter atom/c) subscription?)]
          [pipe! (->* (client? string? string?) (#:filter atom/c #:key atom/c) subscription?)]
          [unsubscribe! (-> client? subscription? void?)]
          [subscription-node (-> subscription? string?)]
          [exn:fail:trefoil-kind (-> exn:fail:trefoil? symbol?)]
          [struct hinted ([hint atom/c] [value body?])]
          [struct message ([subscription (or/c #f subscription?)]
                           [key (or/c #f bytes?)]
                           [body body?])]
          [struct notice ([kind symbol?] [text string?] [subscription (or/c #f subscription?)])]))
