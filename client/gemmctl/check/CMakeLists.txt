gemmd_folder(check check.c claim.c judge.c parallel.c)
target_link_libraries(check PUBLIC formats PRIVATE Threads::Threads)
