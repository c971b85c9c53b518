/* Running a user's SQL. */
#ifndef QUERY_SQL_H
#define QUERY_SQL_H

#include "query/catalogue.h"

/* The catalogue must outlive the rows. A mistake in the statement is EINVAL. */
opscope_error *sql_open(struct catalogue *catalogue, const char *sql, struct rows **rows);
/* Whether catalogue_export() wrote the file. */
bool sql_is_export(const char *path);
/* The same on such a file. */
opscope_error *sql_open_export(const char *path, const struct opscope_progress *progress,
                               const char *sql, struct rows **rows);

#endif
