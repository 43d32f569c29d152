"""`slackwater logs`: one log across all of a flash job's pods."""
