#!/bin/sh
# Prints a line for each case of ./slug.sh.
check() {
  got=$(sh slug.sh "$1")
  if [ "$got" = "$2" ]; then echo "ok $1"; else echo "FAILED $1: got $got, not $2"; fi
}
check "two words" two-words
check "Two Words" two-words
check "wide  gap" wide-gap
check "Done, at last!" done-at-last
