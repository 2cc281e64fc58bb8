# build.py adds the pages and the sidebar. The site loads nothing from the network.
project:
  type: website
lang: en-GB
website:
  title: dnntest
  page-navigation: true
  sidebar:
    style: docked
    search: true
    collapse-level: 1
format:
  html:
    theme: [default, style.scss]
    from: markdown+gfm_auto_identifiers+lists_without_preceding_blankline-smart-implicit_figures
    code-overflow: wrap
    html-math-method: mathml
    html-table-processing: none
    toc: true
    grid:
      body-width: 1000px
