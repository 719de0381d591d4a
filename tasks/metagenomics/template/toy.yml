# Made-up reads and databases: this needs KneadData and HUMAnN, and no download. metagenomics.yml is for real reads.
name: toy                     # results go to results/toy
generated: true
samples: samples.csv

kneaddata:
  reference_db: toy/db/host.fasta
  options: [--bypass-trf]

humann:
  nucleotide_database: toy/db/pangenomes
  options:
    - --bypass-prescreen
    - --bypass-translated-search
    - --pathways-database toy/db/reactions.tsv,toy/db/pathways.tsv
