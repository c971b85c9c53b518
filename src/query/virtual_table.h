/* The catalogue's tables as SQLite's virtual tables. */
#ifndef QUERY_VIRTUAL_TABLE_H
#define QUERY_VIRTUAL_TABLE_H

#include "query/catalogue.h"

#include <sqlite3.h>

/* Creates them all in the database, which the catalogue must outlive. Returns SQLite's code. */
int virtual_tables_create(sqlite3 *database, struct catalogue *catalogue);
/* Appends the shown columns as a statement declares them, and a terminator. */
void table_add_definition(const struct table *table, struct buffer *out);

#endif
