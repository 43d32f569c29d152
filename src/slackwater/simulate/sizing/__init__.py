"""`slackwater simulate sizing`: what Slackwater would have reserved and risked, beside VPA and KRR."""
