gemmd_test(service daemon
  SOURCES daemon_frames.c daemon_life.c daemon_limits.c daemon_order.c daemon_sharing.c
    daemon_steady.c daemon_fixture.c
  LIBRARIES raw-client
  NEEDS allocation-counter mischievous-workers)
gemmd_test(service faults
  SOURCES daemon_faults.c daemon_fixture.c
  LIBRARIES raw-client
  NEEDS mischievous-workers)
gemmd_test(service append
  SOURCES daemon_append.c
  LIBRARIES raw-client
  NEEDS mischievous-workers)
gemmd_test(service merging
  SOURCES daemon_merging.c
  LIBRARIES raw-client
  NEEDS mischievous-workers)
gemmd_test(service tiled
  SOURCES daemon_tiled.c
  LIBRARIES raw-client products
  NEEDS mischievous-workers)
gemmd_test(service chaos SOURCES chaos.c chaos_client.c LIBRARIES raw-client gemmd_shared)
gemmd_test(service neighbours
  SOURCES daemon_neighbours.c daemon_surroundings.c daemon_accounts.c daemon_turns.c
    daemon_fixture.c
  LIBRARIES raw-client
  NEEDS mischievous-workers)
