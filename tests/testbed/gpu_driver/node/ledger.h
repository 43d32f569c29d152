/*
 * Who holds how much of each card: a table that all processes of a node map.
 *
 * A row counts only while its byte of the file is locked through its process's "claim" descriptor. So
 * death frees a process's memory with no clean-up, and one system call takes or gives up a whole row.
 */
#pragma once

#include <sys/types.h>

#include "node/cards.h"

#define LEDGER_ROWS 512

enum ledger_outcome { LEDGER_DONE, LEDGER_NO_ROOM, LEDGER_CARD_REFUSES, LEDGER_FAILED };

bool ledger_open(void);

/* Reading takes no lock, so a frozen process cannot stall a monitor. */
uint64_t ledger_row_bytes(int row, int card);
bool ledger_row_belongs_to(int row, uint64_t identity);
pid_t ledger_row_pid(int row); /* as the caller sees it; 0 if it cannot */
uint64_t ledger_free_bytes(const struct card *card);

/* Gives the calling process a name that outlasts its PID; 0 on failure. */
uint64_t ledger_new_identity(void);
int ledger_open_claim(void);

/* Takes a row that holds bytes[card] of each card. *row is written before the row starts to count. */
enum ledger_outcome ledger_enter(int claim_fd, uint64_t identity, const uint64_t bytes[MAX_CARDS],
                                 _Atomic int *row);
void ledger_leave(int claim_fd, int row);
enum ledger_outcome ledger_charge(int row, int card, uint64_t bytes);
void ledger_refund(int row, int card, uint64_t bytes);
