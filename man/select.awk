# Makes one transport's page from drop-in.1.in. A line "@ rc srq" starts a part that only those
# transports get, and a line "@" ends it.
$1 == "@" { skipping = NF > 1 && index($0 " ", " " transport " ") == 0; next }
!skipping { gsub(/@transport@/, transport); gsub(/@TRANSPORT@/, toupper(transport)); print }
