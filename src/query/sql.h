/* Running a user's SQL. */
#ifndef QUERY_SQL_H
#define QUERY_SQL_H

#include "query/catalogue.h"

/* The catalogue must outlive the rows. A mistake in the statement is EINVAL. */
opscope_error *sql_open(struct catalogue *catalogue, const char *sql, struct rows **rows);

#endif
