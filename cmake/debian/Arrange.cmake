# CPack runs this on the staged files, for what Debian wants and `cmake --install` should not do.
set(root ${CPACK_TEMPORARY_DIRECTORY}/busker)

file(COPY ${root}/usr/share/busker/buskerd.ini DESTINATION ${root}/etc/busker
     FILE_PERMISSIONS OWNER_READ OWNER_WRITE GROUP_READ) # postinst gives it the group busker
file(RENAME ${root}/usr/share/zsh/site-functions ${root}/usr/share/zsh/vendor-completions)
execute_process(COMMAND gzip -9 --no-name --recursive ${root}/usr/share/man
                COMMAND_ERROR_IS_FATAL ANY)
