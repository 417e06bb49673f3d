#lang racket
(require trefoil)

(define address (command-line #:args ([address "127.0.0.1:5671"]) address))
(define alice (connect address))
(define bob (connect address))

(create! alice 'fanout "news")
(define news (subscribe! bob "news"))
(publish! alice "news" "hello")
(publish! alice "news" '(weather (wind "12 km/h")))

(for ([_ 2])
  (match (sync bob)
    [(message (== news) _ body) (printf "news: ~a\n" body)]
    [(notice kind text _) (printf "~a: ~a\n" kind text)]))

(disconnect! alice)
(disconnect! bob)
