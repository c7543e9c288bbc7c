// Preloaded into an MPI process, this writes each of its collectives to MPI_SPY_LOG, through MPI's profiling interface.

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

static void note(const char *operation, MPI_Datatype type, int count, MPI_Comm comm) {
  char name[MPI_MAX_OBJECT_NAME];
  int length, rank, size;
  MPI_Type_get_name(type, name, &length);
  MPI_Comm_rank(comm, &rank);
  MPI_Comm_size(comm, &size);
  if (rank > 0) return;
  FILE *log = fopen(getenv("MPI_SPY_LOG"), "a");
  fprintf(log, "%s %s[%d] among %d\n", operation, name, count, size);
  fclose(log);
}

int MPI_Iallreduce(const void *from, void *to, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm,
                   MPI_Request *request) {
  note("all-reduce", type, count, comm);
  return PMPI_Iallreduce(from, to, count, type, op, comm, request);
}

int MPI_Ireduce_scatter_block(const void *from, void *to, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm,
                              MPI_Request *request) {
  note("reduce-scatter", type, count, comm);
  return PMPI_Ireduce_scatter_block(from, to, count, type, op, comm, request);
}

int MPI_Iallgather(const void *from, int count, MPI_Datatype type, void *to, int to_count, MPI_Datatype to_type,
                   MPI_Comm comm, MPI_Request *request) {
  note("all-gather", type, count, comm);
  return PMPI_Iallgather(from, count, type, to, to_count, to_type, comm, request);
}
