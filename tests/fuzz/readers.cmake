foreach(reader npy npz safetensors mtx table)
  gemmd_fuzz(${reader} SOURCES read_${reader}.c reader_trial.c LIBRARIES formats)
endforeach()
