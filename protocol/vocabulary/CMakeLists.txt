gemmd_folder(vocabulary dtype.c error.c product.c view.c)
target_link_libraries(vocabulary PUBLIC m)
