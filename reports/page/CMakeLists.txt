include(${PROJECT_SOURCE_DIR}/cmake/Embed.cmake)

add_library(parity_page STATIC)
embed_text(parity_page page_template page.html)
embed_text(parity_page page_style page.css figures.css)
# The scripts are joined into one module, so they share their names. main.js starts the work.
embed_text(parity_page page_script
  dom.js text.js result.js series.js scales.js table.js figure.js plot.js chart.js
  curves.js shares.js timeline.js findings.js ranks.js case.js
  heading.js matrix.js mutants.js bisect.js main.js)
